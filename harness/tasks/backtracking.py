"""The state of a batch of backtracking searches that are driven by a cell policy's answers."""

import numpy as np
from numpy.typing import NDArray

from sdlm.sudoku import CELLS, DigitSets, Grids, obeys_rules
from sdlm.sudoku.grids import ALL_DIGITS

type Indices = NDArray[np.intp]
FILLED_SIZE = np.uint8(10)  # the set size given to a filled cell: larger than any real one


class SearchState:
    """Each puzzle's current grid, and the branch points that it can backtrack to."""

    def __init__(self, puzzles: Grids) -> None:
        self.grids = puzzles.copy()
        self.branch_counts = np.zeros(len(puzzles), np.int64)
        self.depths = np.zeros(len(puzzles), np.uint8)
        self.fill_depths = np.zeros(puzzles.shape, np.uint8)  # the depth at which each cell was filled
        self.branch_cells = np.zeros((len(puzzles), CELLS + 1), np.uint8)  # by depth
        self.untried_sets = np.zeros((len(puzzles), CELLS + 1), np.uint16)  # by depth

    def apply_round(self, rows: Indices, sets: DigitSets, may_branch: bool) -> Indices:
        """Fill, branch or backtrack in `rows` according to their `sets`. Return the rows that need another round."""
        sizes = np.where(self.grids[rows], FILLED_SIZE, np.bitwise_count(sets & ALL_DIGITS))
        min_sizes = sizes.min(axis=1)

        forced_rows = rows[min_sizes == 1]
        is_single = sizes[min_sizes == 1] == 1
        self.grids[forced_rows] += get_lowest_digits(sets[min_sizes == 1]) * is_single
        self.fill_depths[forced_rows] = np.where(
            is_single, self.depths[forced_rows, None], self.fill_depths[forced_rows]
        )

        is_branching = (min_sizes > 1) & (min_sizes < FILLED_SIZE) & may_branch
        branching_rows, cells = rows[is_branching], sizes[is_branching].argmin(axis=1)
        self.depths[branching_rows] += 1
        self.branch_counts[branching_rows] += 1
        self.branch_cells[branching_rows, self.depths[branching_rows]] = cells
        self.untried_sets[branching_rows, self.depths[branching_rows]] = sets[is_branching, cells]

        is_valid = obeys_rules(self.grids[forced_rows])
        valid_rows = [forced_rows[is_valid]]
        pending_rows = np.concatenate([forced_rows[~is_valid], rows[min_sizes == 0], branching_rows])
        while len(tried_rows := self.try_next_digit(pending_rows)):
            is_valid = obeys_rules(self.grids[tried_rows])
            valid_rows.append(tried_rows[is_valid])
            pending_rows = tried_rows[~is_valid]
        rows = np.sort(np.concatenate(valid_rows))
        return rows[~self.grids[rows].all(axis=1)]

    def try_next_digit(self, rows: Indices) -> Indices:
        """Backtrack `rows` to their deepest branch with an untried digit and fill it. Return the rows that had one."""
        rows = rows[self.untried_sets[rows].any(axis=1)]
        depths = self.depths[rows] = CELLS - (self.untried_sets[rows, ::-1] > 0).argmax(axis=1)
        self.grids[rows] *= self.fill_depths[rows] < depths[:, None]
        cells, untried_sets = self.branch_cells[rows, depths], self.untried_sets[rows, depths]
        self.grids[rows, cells], self.fill_depths[rows, cells] = get_lowest_digits(untried_sets), depths
        self.untried_sets[rows, depths] = untried_sets & untried_sets - 1
        return rows


def get_lowest_digits(sets: DigitSets) -> Grids:
    return np.asarray(np.bitwise_count(sets ^ sets - 1))
