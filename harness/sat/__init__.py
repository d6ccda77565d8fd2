"""SAT formulas, their simplified states, branching heuristics and CaDiCaL."""
