"""Compiled Sudoku algorithms on `uint8` arrays of shape `(n, 81)`, with 0 for an empty cell."""

from .forms import canonical
from .grids import CELLS, DigitSets, Grids
from .lookahead import STAGES, consistent_values
from .rules import compute_clue_counts, keeps_clues, obeys_rules, solves
from .solver import Search, count_solutions, rate, search, solve
from .symmetry import mean_rating, transform_grids

__all__ = [
    "CELLS",
    "STAGES",
    "DigitSets",
    "Grids",
    "Search",
    "canonical",
    "compute_clue_counts",
    "consistent_values",
    "count_solutions",
    "keeps_clues",
    "mean_rating",
    "obeys_rules",
    "rate",
    "search",
    "solve",
    "solves",
    "transform_grids",
]
