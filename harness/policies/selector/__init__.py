"""The selector policy: a heuristic or a model that chooses the SAT variable to branch on."""
