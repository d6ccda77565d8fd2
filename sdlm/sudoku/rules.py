"""Checks of grids against the rules and against a puzzle's clues."""

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError

from .grids import CELLS, Grids, get_box_index, load_lanes, validate_grids
from .jit import jit_kernel, map_in_chunks
from .simd import LANES, allocate_block, broadcast_scalar


def obeys_rules(grids: Grids) -> NDArray[np.bool_]:
    """Return whether each of `grids` has no repeated digit in any row, column or box. Empty cells are allowed."""
    grids = validate_grids(grids)
    is_valid = np.empty(len(grids), np.bool_)
    map_in_chunks(lambda rows: check_units(grids[rows], is_valid[rows]), len(grids), 32768)
    return is_valid


def keeps_clues(puzzles: Grids, boards: Grids) -> NDArray[np.bool_]:
    """Return whether each of `boards` contains every clue of the corresponding one of `puzzles`."""
    puzzles, boards = validate_grids(puzzles), validate_grids(boards)
    if len(puzzles) != len(boards):
        raise InputError(f"There are {len(puzzles)} puzzles and {len(boards)} boards. Pass one board for each puzzle.")
    has_all_clues = np.empty(len(puzzles), np.bool_)
    map_in_chunks(lambda rows: compare_clues(puzzles[rows], boards[rows], has_all_clues[rows]), len(puzzles), 32768)
    return has_all_clues


def solves(puzzles: Grids, boards: Grids) -> NDArray[np.bool_]:
    """Return whether each of `boards` is full, obeys the rules and keeps the clues of its row of `puzzles`."""
    return np.asarray(keeps_clues(puzzles, boards) & obeys_rules(boards) & (compute_clue_counts(boards) == CELLS))


def compute_clue_counts(grids: Grids) -> NDArray[np.uint8]:
    grids = validate_grids(grids)
    counts = np.empty(len(grids), np.uint8)
    count_clues(grids, counts)
    return counts


@jit_kernel
def check_units(grids: Grids, is_valid: NDArray[np.bool_]) -> None:
    cells, unit_digits, repeated_digits = allocate_block(CELLS), allocate_block(27), allocate_block(1)
    for start in range(0, len(grids), LANES):
        lane_count = load_lanes(grids, start, CELLS, cells)
        for unit in range(27):
            unit_digits[unit] = 0
        repeated_digits[0] = 0
        for cell in range(CELLS):
            digit = broadcast_scalar(1) << cells[cell] >> 1
            for unit in (cell // 9, 9 + cell % 9, 18 + get_box_index(cell)):
                repeated_digits[0] |= unit_digits[unit] & digit
                unit_digits[unit] |= digit
        for lane in range(lane_count):
            is_valid[start + lane] = repeated_digits[0, lane] == 0


@jit_kernel
def compare_clues(puzzles: Grids, boards: Grids, has_all_clues: NDArray[np.bool_]) -> None:
    for row in range(len(puzzles)):
        has_mismatch = False
        for cell in range(CELLS):
            has_mismatch |= (puzzles[row, cell] != 0) & (puzzles[row, cell] != boards[row, cell])
        has_all_clues[row] = not has_mismatch


@jit_kernel
def count_clues(grids: Grids, counts: NDArray[np.uint8]) -> None:
    for row in range(len(grids)):
        clue_count = 0
        for cell in range(CELLS):
            clue_count += grids[row, cell] != 0
        counts[row] = clue_count
