"""What the harness stores: runs, and the ledger of the zero-shot protocol."""
