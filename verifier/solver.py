"""Solution counting by backtracking on one bitboard for each digit and band.

A board has 27 bits: the cells of three rows where the digit is a candidate. The search assigns singles, applies locked
candidates, and branches on a cell with two candidates if there is one. In a sparse puzzle, a local contradiction can
cost millions of guesses elsewhere, so a long search restarts with the lines permuted.
"""

from functools import partial
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from .grids import Grids, Indices
from .jit import jit_kernel
from .threads import SEARCH_BATCH_SIZE, raise_if_cancelled, run_in_batches

# A state has the board of each digit and band (at 3 * digit + band), then each board as it was when last propagated,
# then each band's unfilled cells.
State = NDArray[np.int64]
PREVIOUS_OFFSET, UNFILLED_OFFSET, STATE_SIZE = 27, 54, 57

RESTART_GUESSES = 4096  # guesses before the first restart
UNDECIDED = 3  # the solution count of a search that ran out of guesses

ROW_MASK, COLUMN_MASK, BAND_MASK = 0o777, 0o001001001, 0o777777777


def _find_occupied_boxes(row: int) -> int:
    return sum(1 << box for box in range(3) if row >> 3 * box & 7)


def _find_usable_cells(triads: int) -> int:
    """Return the cells that remain when each row needs its own box. Bit 3 * row + box of `triads` allows that pair."""
    cells = 0
    for boxes in permutations(range(3)):
        if all(triads >> 3 * row + box & 1 for row, box in enumerate(boxes)):
            cells |= sum(7 << 9 * row + 3 * box for row, box in enumerate(boxes))
    return cells


def _find_locked_columns(columns: int) -> int:
    """Return the cells of those `columns` that are the only one in their box."""
    columns_by_box = (columns & 7 << 3 * box for box in range(3))
    return COLUMN_MASK * sum(box_columns for box_columns in columns_by_box if box_columns.bit_count() == 1)


OCCUPIED_BOXES = np.array([_find_occupied_boxes(row) for row in range(512)], np.int32)
USABLE_CELLS = np.array([_find_usable_cells(triads) for triads in range(512)], np.int32)
LOCKED_COLUMNS = np.array([_find_locked_columns(columns) for columns in range(512)], np.int32)
SINGLE_CELL = np.array([row if row.bit_count() == 1 else 0 for row in range(512)], np.int32)


def solve_puzzles(puzzles: Grids) -> tuple[NDArray[np.uint8], Grids]:
    """Return the solution count of each of `puzzles` (0, 1, or 2 for several), and one solution or an empty grid."""
    counts, solutions = np.empty(len(puzzles), np.uint8), np.zeros_like(puzzles)
    run_in_batches(partial(_solve_batch, RESTART_GUESSES), puzzles, counts, solutions, batch_size=SEARCH_BATCH_SIZE)
    for row in np.flatnonzero(counts == UNDECIDED):
        counts[row], solutions[row] = _solve_with_restarts(puzzles[row])
    return counts, solutions


def has_unique_solution(puzzle: Grids) -> bool:
    return _solve_with_restarts(puzzle)[0] == 1


def _solve_with_restarts(puzzle: Grids) -> tuple[int, Grids]:
    """Return the solution count and a solution of `puzzle`. The guess limit grows, so some attempt terminates."""
    counts, solutions = np.empty(1, np.uint8), np.zeros((1, 81), np.uint8)
    cells, attempt = np.arange(81), 1
    while True:
        _solve_batch(RESTART_GUESSES * attempt, puzzle[cells].reshape(1, 81), counts, solutions)
        if counts[0] != UNDECIDED:
            return int(counts[0]), solutions[0, cells.argsort()]
        raise_if_cancelled()
        cells, attempt = _sample_cell_permutation(attempt), attempt + 1


def _sample_cell_permutation(seed: int) -> Indices:
    """Return a permutation of the cells, chosen by `seed`, that preserves rows, columns and boxes."""
    rng = np.random.default_rng(seed)

    def sample_line_order() -> Indices:
        return np.concatenate([3 * band + rng.permutation(3) for band in rng.permutation(3)])

    cells = np.add.outer(9 * sample_line_order(), sample_line_order())
    return np.ravel(cells.T if seed % 2 else cells)


@jit_kernel
def _solve_batch(max_guesses: int, puzzles: Grids, counts: NDArray[np.uint8], solutions: Grids) -> None:
    stack = np.empty((82, STATE_SIZE), np.int64)  # each guess fills a cell
    for row in range(len(puzzles)):
        _initialize_state(stack[0], puzzles[row])
        depth = solution_count = guess_count = 0
        while depth >= 0 and solution_count < 2:
            state = stack[depth]
            if not _propagate_constraints(state):
                depth -= 1
            elif state[UNFILLED_OFFSET] | state[UNFILLED_OFFSET + 1] | state[UNFILLED_OFFSET + 2]:
                _branch_on_cell(state, stack[depth + 1])
                depth += 1
                guess_count += 1
                if guess_count > max_guesses:
                    solution_count = UNDECIDED
            else:
                _write_solution(state, solutions[row])
                solution_count += 1
                depth -= 1
        counts[row] = solution_count


@jit_kernel
def _initialize_state(state: State, puzzle: Grids) -> None:
    for index in range(STATE_SIZE):
        state[index] = -1 if PREVIOUS_OFFSET <= index < UNFILLED_OFFSET else BAND_MASK
    for band in range(3):
        for cell in range(27):
            if puzzle[27 * band + cell]:
                for digit in range(9):
                    state[3 * digit + band] &= ~((digit + 1 != puzzle[27 * band + cell]) << cell)


@jit_kernel
def _propagate_constraints(state: State) -> bool:
    """Apply the rules to `state` until a fixed point. Return False on a contradiction."""
    while True:
        for band in range(3):
            once = twice = 0  # the cells with at least that many candidates
            for digit in range(9):
                twice |= once & state[3 * digit + band]
                once |= state[3 * digit + band]
            if once != BAND_MASK:
                return False
            naked_singles = state[UNFILLED_OFFSET + band] & ~twice
            if naked_singles:
                for digit in range(9):
                    state[3 * digit + band] = _assign_cells(state[3 * digit + band], naked_singles)

        is_fixed_point = True
        for digit in range(9):
            for band in range(3):
                index = 3 * digit + band
                board = state[index]
                if board == state[PREVIOUS_OFFSET + index]:
                    continue
                is_fixed_point = False
                top, middle, bottom = _split_rows(board)
                triads = OCCUPIED_BOXES[top] | OCCUPIED_BOXES[middle] << 3 | OCCUPIED_BOXES[bottom] << 6
                board &= USABLE_CELLS[triads & ROW_MASK]
                if not board:
                    return False
                top, middle, bottom = _split_rows(board)
                locked = LOCKED_COLUMNS[top | middle | bottom]
                for other_band in range(3):
                    state[3 * digit + other_band] &= ~locked
                filled = SINGLE_CELL[top] | SINGLE_CELL[middle] << 9 | SINGLE_CELL[bottom] << 18
                state[UNFILLED_OFFSET + band] &= ~filled
                for other_digit in range(9):
                    state[3 * other_digit + band] &= ~filled
                state[index] = state[PREVIOUS_OFFSET + index] = board
        if is_fixed_point:
            return True


@jit_kernel
def _split_rows(board: int) -> tuple[int, int, int]:
    return board & ROW_MASK, board >> 9 & ROW_MASK, board >> 18 & ROW_MASK


@jit_kernel
def _assign_cells(board: int, cells: int) -> int:
    """Return `board` with its digit assigned to those of `cells` that it has. A second one in a row is removed."""
    for shift in (0, 9, 18):
        assigned = board & cells & ROW_MASK << shift
        board = board & ~(ROW_MASK << shift) | assigned & -assigned if assigned else board
    return board


@jit_kernel
def _branch_on_cell(state: State, child: State) -> None:
    """Assign one candidate of a cell in `child`, and remove that candidate from `state`."""
    best_band = cells = best_priority = 0
    for band in range(3):
        once = twice = thrice = 0
        for digit in range(9):
            thrice |= twice & state[3 * digit + band]
            twice |= once & state[3 * digit + band]
            once |= state[3 * digit + band]
        bivalue_cells = twice & ~thrice
        priority = 2 if bivalue_cells else 1 if twice else 0
        if priority > best_priority:
            best_band, cells, best_priority = band, bivalue_cells if bivalue_cells else twice, priority
    cell = cells & -cells
    board_index = best_band
    while not state[board_index] & cell:
        board_index += 3
    for index in range(STATE_SIZE):
        child[index] = state[index]
    child[board_index] = _assign_cells(state[board_index], cell)
    state[board_index] &= ~cell


@jit_kernel
def _write_solution(state: State, solution: Grids) -> None:
    for band in range(3):
        for cell in range(27):
            value = 0
            for digit in range(9):
                value += (digit + 1) * (state[3 * digit + band] >> cell & 1)
            solution[27 * band + cell] = value
