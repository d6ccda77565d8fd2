"""The pairwise policy: an energy model over pairs of cells, decoded by Gibbs sampling."""
