"""Training of SAT variable selectors."""
