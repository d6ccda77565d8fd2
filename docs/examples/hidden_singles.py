"""A cell policy that finds hidden singles: `sdlm eval --split validation --policy hidden_singles:make`."""

import numpy as np

from sdlm import sudoku

CELL_INDICES = np.arange(81).reshape(9, 9)
BOXES = CELL_INDICES.reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(9, 9)
UNITS = np.concatenate([CELL_INDICES, CELL_INDICES.T, BOXES])
DIGIT_BITS = 1 << np.arange(9)


class HiddenSingles:
    def sets(self, grids):
        """Return the stage-1 sets of `grids`, narrowed wherever a digit fits only one cell of a row, column or box."""
        sets = sudoku.consistent_values(grids, stage=1)
        for unit in UNITS:
            cell_counts = np.count_nonzero(sets[:, unit, None] & DIGIT_BITS, axis=1)  # for each grid and digit
            hidden_singles = sets[:, unit] & ((cell_counts == 1) @ DIGIT_BITS)[:, None]
            sets[:, unit] = np.where(hidden_singles, hidden_singles, sets[:, unit])
        return sets


def make():
    return HiddenSingles()
