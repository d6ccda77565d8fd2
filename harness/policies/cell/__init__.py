"""The cell policy: a causal language model that is prompted for the consistent values of one cell at a time."""
