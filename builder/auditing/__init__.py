"""`audit`: finds invalid rows, duplicates and overlap in puzzle files."""
