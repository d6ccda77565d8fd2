"""Sudoku as CNF: one digit in each cell, and each digit once in each row, column and box."""

from itertools import combinations

import numpy as np

from sdlm.sudoku import CELLS, Grids
from sdlm.sudoku.grids import UNITS

from .dimacs import Formula
from .states import State


def encode_rules() -> Formula:
    """Return the formula of an empty grid, in which variable `9 * cell + digit` means that the cell holds the digit."""
    variables = np.arange(1, 9 * CELLS + 1).reshape(CELLS, 9)
    unit_groups = [group for unit in range(27) for group in variables[np.any(unit == UNITS, axis=1)].T.tolist()]
    at_least_one = variables.tolist() + unit_groups
    at_most_one = dict.fromkeys((-first, -second) for group in at_least_one for first, second in combinations(group, 2))
    return Formula.from_clauses([*at_least_one, *at_most_one])


def encode_puzzles(puzzles: Grids) -> list[State]:
    """Return a root state for each of `puzzles`.

    Unit propagation fills the naked and hidden singles, which leaves one variable for each remaining candidate.
    """
    empty_grid = State.from_formula(encode_rules())
    clue_cubes = (tuple((9 * np.flatnonzero(puzzle) + puzzle[puzzle > 0]).tolist()) for puzzle in puzzles)
    return [empty_grid.apply_cube(cube).to_root() for cube in clue_cubes]
