"""Removal of clues from puzzles whose unique solution is known.

Two local tests decide most clues without a search. A clue is redundant if the other clues make it a naked or hidden
single. It is necessary if, without it, a cycle of empty cells can swap their digits to give a second solution.
"""

import numpy as np
from numpy.typing import NDArray

from .grids import CELLS, UNITS, Grids
from .jit import jit_inline, jit_kernel
from .simd import find_lowest_bit
from .solver import count_solutions

type DigitCells = NDArray[np.uint8]  # (27, 10) for each solution: [unit, digit] -> the cell of that digit in that unit

UNIT_MASKS = (1 << UNITS.astype(np.int64)).sum(axis=1)  # by cell: a bit for each of its three units


def remove_redundant_clues(puzzles: Grids, solutions: Grids, cell_order: NDArray[np.uint8]) -> Grids:
    """Return `puzzles` without each clue, visited in `cell_order`, whose removal leaves their solution unique."""
    puzzles, digit_cells = puzzles.copy(), locate_digits(solutions)
    rows, steps = np.arange(len(puzzles)), np.zeros(len(puzzles), np.intp)
    while len(rows):
        remove_clues_until_undecided(puzzles, solutions, digit_cells, cell_order, rows, steps)
        rows = rows[steps[rows] < CELLS]
        ambiguous_rows = rows[count_solutions(puzzles[rows]) > 1]
        cells = cell_order[ambiguous_rows, steps[ambiguous_rows]]
        puzzles[ambiguous_rows, cells] = solutions[ambiguous_rows, cells]
        steps[rows] += 1
    return puzzles


def locate_digits(solutions: Grids) -> DigitCells:
    digit_cells = np.empty((len(solutions), 27, 10), np.uint8)
    write_digit_cells(solutions, digit_cells)
    return digit_cells


@jit_kernel
def write_digit_cells(solutions: Grids, digit_cells: DigitCells) -> None:
    for row in range(len(solutions)):
        for cell in range(CELLS):
            for unit_kind in range(3):
                digit_cells[row, UNITS[cell, unit_kind], solutions[row, cell]] = cell


@jit_inline
def is_naked_single(puzzle: Grids, digit_cells: DigitCells, cell: int) -> bool:
    """Return whether the peers of the empty `cell` have eight different clues."""
    row, column, box, digit_count = UNITS[cell, 0], UNITS[cell, 1], UNITS[cell, 2], 0
    for digit in range(1, 10):
        clue = puzzle[digit_cells[row, digit]] | puzzle[digit_cells[column, digit]] | puzzle[digit_cells[box, digit]]
        digit_count += clue != 0
    return digit_count == 8


@jit_inline
def is_hidden_single(puzzle: Grids, digit_cells: DigitCells, cell: int, digit: int) -> bool:
    """Return whether the empty `cell` is the only one that can take `digit` in one of its units."""
    closed_units = 0
    for row in range(9):
        closed_units |= UNIT_MASKS[digit_cells[row, digit]] * (puzzle[digit_cells[row, digit]] != 0)
    min_open_count = 9
    for unit_kind in range(3):
        open_count = 0
        for other_digit in range(1, 10):
            other_cell = digit_cells[UNITS[cell, unit_kind], other_digit]
            open_count += (puzzle[other_cell] | UNIT_MASKS[other_cell] & closed_units) == 0
        min_open_count = min(min_open_count, open_count)
    return min_open_count == 1


@jit_inline
def can_swap_digits(puzzle: Grids, digit_cells: DigitCells, cell: int, digit: int, other_digit: int) -> bool:
    """Return whether `digit`, the solution's at `cell`, can swap with `other_digit` in a set of empty cells.

    The set has both digits' cells in some rows. It is complete once the cell of `digit` in each of them shares its
    column and its box with a cell of `other_digit` in the set.
    """
    pending = reached = 1 << UNITS[cell, 0]  # masks of rows
    while pending:
        current = digit_cells[find_lowest_bit(pending), digit]
        clues, rows = puzzle[current], 0
        for unit_kind in range(3):
            partner = digit_cells[UNITS[current, unit_kind], other_digit]
            clues |= puzzle[partner]
            rows |= 1 << UNITS[partner, 0]
        if clues:
            return False
        pending, reached = pending & pending - 1 | rows & ~reached, reached | rows
    return True


@jit_inline
def can_swap_lines(puzzle: Grids, solution: Grids, digit_cells: DigitCells, cell: int, line: int, offset: int) -> bool:
    """Return whether a cycle of empty cells through `cell` can swap digits between `line` and a parallel line.

    `line` is a unit, and `offset` is the difference between the indices of the parallel line's cells and its own.
    """
    current = cell
    while not puzzle[current] | puzzle[current + offset]:
        current = digit_cells[line, solution[current + offset]]
        if current == cell:
            return True
    return False


@jit_inline
def can_swap(puzzle: Grids, solution: Grids, digit_cells: DigitCells, cell: int) -> bool:
    """Return whether swapping two digits, or two lines of a band, in empty cells changes `solution` at `cell`."""
    digit = solution[cell]
    for other_digit in range(1, 10):
        if other_digit != digit and can_swap_digits(puzzle, digit_cells, cell, digit, other_digit):
            return True
    for direction in range(2):
        line = UNITS[cell, direction]
        for shift in range(1, 3):
            offset = ((line + shift) % 3 - line % 3) * (1 if direction else 9)
            if can_swap_lines(puzzle, solution, digit_cells, cell, line, offset):
                return True
    return False


@jit_kernel
def remove_clues_until_undecided(
    puzzles: Grids,
    solutions: Grids,
    digit_cells: DigitCells,
    cell_order: NDArray[np.uint8],
    rows: NDArray[np.intp],
    steps: NDArray[np.intp],
) -> None:
    """Advance `steps`, the indices into `cell_order`, of `rows` to a clue that needs a search, and remove it too."""
    for index in range(len(rows)):
        row = rows[index]
        puzzle, cells = puzzles[row], digit_cells[row]
        while steps[row] < CELLS:
            cell = int(cell_order[row, steps[row]])
            digit, puzzle[cell] = puzzle[cell], 0
            if digit and not is_naked_single(puzzle, cells, cell) and not is_hidden_single(puzzle, cells, cell, digit):
                if not can_swap(puzzle, solutions[row], cells, cell):
                    break
                puzzle[cell] = digit
            steps[row] += 1
