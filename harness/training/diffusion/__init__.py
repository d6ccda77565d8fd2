"""Training of masked diffusion solvers."""
