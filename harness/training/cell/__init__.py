"""Training of the cell policy, through the latent curriculum."""
