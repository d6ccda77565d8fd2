"""Which rows are the same in disguise, without a canonical form.

A fingerprint that no symmetry changes tells almost all solution grids apart. Grids with equal fingerprints are compared
by an exact search of 648 steps, however symmetric they are. Every function here takes sound rows only.
"""

from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from .compiled import kernel
from .grids import Grids, Indices, Mask, as_binary, digit_normalized, first_alike, labels
from .threads import across_rows

LEVELS = ("exact", "digit_renamed", "symmetry", "solution_grid")

# The 18 orders in which the three lines of one band can come first.
FIRST_LINES = np.array([order for band in (0, 3, 6) for order in permutations(range(band, band + 3))], np.uint8)
# CELL[transposed, row, column]
CELL = np.array([np.arange(81).reshape(9, 9), np.arange(81).reshape(9, 9).T], np.uint8)


def overlap_labels(puzzles: Grids, solutions: Grids) -> dict[str, Indices]:
    """For each level, numbers that are equal exactly for the rows that overlap at that level."""
    prints = fingerprints(solutions)
    models = np.arange(len(puzzles))  # the first row with an equivalent solution
    aligned = puzzles.copy()  # the puzzle, moved onto that row's solution
    pending = np.flatnonzero(np.isin(prints, prints[first_alike(prints) != models]))
    while len(pending):
        tried = pending[first_alike(prints[pending])]
        moved, found = np.empty((len(pending), 81), np.uint8), np.empty(len(pending), np.bool_)
        across_rows(_align, puzzles[pending], solutions[pending], solutions[tried], moved, found)
        models[pending[found]], aligned[pending[found]] = tried[found], moved[found]
        pending = pending[~found]
    return {
        "exact": labels(as_binary(puzzles)),
        "digit_renamed": labels(as_binary(digit_normalized(puzzles, solutions))),
        "symmetry": models * len(models) + labels(as_binary(aligned)),
        "solution_grid": models,
    }


def same_grid(first: Grids, second: Grids) -> bool:
    """Whether some symmetry turns one solution into the other."""
    found = np.empty(1, np.bool_)
    _align(first.reshape(1, 81), first.reshape(1, 81), second.reshape(1, 81), np.empty((1, 81), np.uint8), found)
    return bool(found[0])


def fingerprints(solutions: Grids) -> NDArray[np.int64]:
    """Numbers that are equal for equivalent solutions, and for few others."""
    prints = np.empty(len(solutions), np.int64)
    across_rows(_fingerprint, solutions, prints)
    return prints


@kernel
def _fingerprint(solutions: Grids, prints: NDArray[np.int64]) -> None:
    """Two parallel lines define a permutation, from each digit's place in one to its place in the other.

    Symmetries keep the lengths of its cycles. These are summed by line, then by band, then by direction, because a
    symmetry can reorder each of those.
    """
    digit_at, place_of = np.empty((9, 9), np.uint8), np.empty((9, 10), np.uint8)
    step, lines = np.empty(9, np.uint8), np.empty(9, np.int64)
    for row in range(len(solutions)):
        prints[row] = 0
        for transposed in range(2):
            for line in range(9):
                lines[line] = 0
                for place in range(9):
                    digit = solutions[row, CELL[transposed, line, place]]
                    digit_at[line, place], place_of[line, digit] = digit, place
            for line in range(9):
                for other in range(line):
                    for place in range(9):
                        step[place] = place_of[other, digit_at[line, place]]
                    cycles = int(line // 3 == other // 3)
                    for place in range(9):  # count the places on cycles of two and of three
                        second = step[step[place]]
                        cycles += 2 * (second == place) + 32 * (step[second] == place)
                    lines[line] += _scramble(cycles)
                    lines[other] += _scramble(cycles)
            bands = 0
            for top in range(0, 9, 3):
                bands += _scramble(_scramble(lines[top]) + _scramble(lines[top + 1]) + _scramble(lines[top + 2]))
            prints[row] += _scramble(bands)


@kernel
def _scramble(value: int) -> int:
    """Spread the bits, so that different sets of values rarely have the same sum. Products wrap at 64 bits."""
    value = (value + 1) * 0x2545F4914F6CDD1D
    return (value ^ value >> 29) * 0x5851F42D4C957F2D


@kernel
def _align(puzzles: Grids, solutions: Grids, models: Grids, aligned: Grids, found: Mask) -> None:
    """Find every symmetry that turns a solution into its model, and keep the least image of the puzzle under them.

    Choosing what becomes the model's first box (2 x 18 x 18 ways) fixes the names of the digits. The model's first row
    and column then fix the order of all columns and rows.
    """
    name = np.empty(10, np.uint8)  # a digit of the model, in the solution's names
    column_of, row_of = np.empty((9, 10), np.uint8), np.empty((9, 10), np.uint8)
    rows, columns, image = np.empty(9, np.uint8), np.empty(9, np.uint8), np.empty(81, np.uint8)
    for n in range(len(puzzles)):
        puzzle, solution, model = puzzles[n], solutions[n], models[n]
        found[n] = False
        for transposed in range(2):
            cell = CELL[transposed]
            for at in range(81):
                digit = solution[cell[at // 9, at % 9]]
                column_of[at // 9, digit], row_of[at % 9, digit] = at % 9, at // 9
            for top in FIRST_LINES:
                for left in FIRST_LINES:
                    for at in range(9):
                        name[model[at // 3 * 9 + at % 3]] = solution[cell[top[at // 3], left[at % 3]]]
                    # Nearly every choice fails on the first cell outside the box that it does not fix.
                    if solution[cell[top[1], column_of[top[0], name[model[3]]]]] != name[model[12]]:
                        continue
                    for line in range(9):
                        columns[line] = column_of[top[0], name[model[line]]]
                        rows[line] = row_of[left[0], name[model[9 * line]]]
                    if not (_keeps_bands(rows) and _keeps_bands(columns)):
                        continue
                    fits = True
                    for at in range(81):
                        origin = cell[rows[at // 9], columns[at % 9]]
                        fits &= solution[origin] == name[model[at]]
                        image[at] = model[at] if puzzle[origin] else 0
                    if fits and (not found[n] or _precedes(image, aligned[n])):
                        found[n] = True
                        for at in range(81):
                            aligned[n, at] = image[at]


@kernel
def _keeps_bands(lines: NDArray[np.uint8]) -> bool:
    """Whether an order of nine lines, whose first three are one band, keeps the other two bands together."""
    return bool(lines[3] // 3 == lines[4] // 3 == lines[5] // 3)


@kernel
def _precedes(first: Grids, second: Grids) -> bool:
    for cell in range(81):
        if first[cell] != second[cell]:
            return bool(first[cell] < second[cell])
    return False
