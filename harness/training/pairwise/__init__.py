"""Training of the pairwise energy model."""
