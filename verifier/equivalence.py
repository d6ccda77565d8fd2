"""Equivalence of puzzles and solution grids under Sudoku's symmetries, without a canonical form.

A symmetry-invariant fingerprint distinguishes almost all solution grids. Grids with equal fingerprints are compared by
an exact search of 648 steps, however symmetric they are. Every function here requires valid rows.
"""

from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from .grids import Grids, Indices, Mask, encode_labels, find_first_occurrences, normalize_digits, to_binary_array
from .jit import jit_kernel
from .threads import run_in_batches

OVERLAP_LEVELS = ("exact", "digit_renamed", "symmetry", "solution_grid")  # each implies the later ones

# The 18 choices of a first band and an order of its three lines.
FIRST_BAND_ORDERS = np.array([order for band in (0, 3, 6) for order in permutations(range(band, band + 3))], np.uint8)
# Indexed by [transposed, row, column].
CELL_INDICES = np.array([np.arange(81).reshape(9, 9), np.arange(81).reshape(9, 9).T], np.uint8)


def compute_overlap_labels(puzzles: Grids, solutions: Grids) -> dict[str, Indices]:
    """Return, by level, labels that are equal exactly for the rows of `puzzles` and `solutions` that overlap.

    The `solution_grid` label is the index of the first row with an equivalent solution, its representative.
    """
    fingerprints = compute_fingerprints(solutions)
    representatives = np.arange(len(puzzles))
    aligned_puzzles = puzzles.copy()  # each puzzle, mapped onto its representative's solution
    repeated_fingerprints = fingerprints[find_first_occurrences(fingerprints) != representatives]
    pending = np.flatnonzero(np.isin(fingerprints, repeated_fingerprints))
    while len(pending):
        candidates = pending[find_first_occurrences(fingerprints[pending])]
        images, is_match = np.empty((len(pending), 81), np.uint8), np.empty(len(pending), np.bool_)
        run_in_batches(_align_batch, puzzles[pending], solutions[pending], solutions[candidates], images, is_match)
        representatives[pending[is_match]], aligned_puzzles[pending[is_match]] = candidates[is_match], images[is_match]
        pending = pending[~is_match]
    return {
        "exact": encode_labels(to_binary_array(puzzles)),
        "digit_renamed": encode_labels(to_binary_array(normalize_digits(puzzles, solutions))),
        "symmetry": representatives * len(representatives) + encode_labels(to_binary_array(aligned_puzzles)),
        "solution_grid": representatives,
    }


def are_equivalent_solutions(first: Grids, second: Grids) -> bool:
    """Return whether some symmetry maps the solution `first` onto `second`."""
    solutions, is_match = first.reshape(1, 81), np.empty(1, np.bool_)
    _align_batch(solutions, solutions, second.reshape(1, 81), np.empty((1, 81), np.uint8), is_match)
    return bool(is_match[0])


def compute_fingerprints(solutions: Grids) -> NDArray[np.int64]:
    """Return integers that are equal for equivalent `solutions`, and rarely for others."""
    fingerprints = np.empty(len(solutions), np.int64)
    run_in_batches(_fingerprint_batch, solutions, fingerprints)
    return fingerprints


@jit_kernel
def _fingerprint_batch(solutions: Grids, fingerprints: NDArray[np.int64]) -> None:
    """Write a hash of the cycle structure of each of `solutions` to `fingerprints`.

    Two parallel lines define a permutation, from each digit's index in one to its index in the other. Symmetries
    preserve its cycle lengths. Hashes are summed by line, by band and by direction, which a symmetry can each reorder.
    """
    digit_by_index, index_by_digit = np.empty((9, 9), np.uint8), np.empty((9, 10), np.uint8)
    permutation, line_hashes = np.empty(9, np.uint8), np.empty(9, np.int64)
    for row in range(len(solutions)):
        fingerprints[row] = 0
        for transposed in range(2):
            for line in range(9):
                line_hashes[line] = 0
                for index in range(9):
                    digit = solutions[row, CELL_INDICES[transposed, line, index]]
                    digit_by_index[line, index], index_by_digit[line, digit] = digit, index
            for line in range(9):
                for other_line in range(line):
                    for index in range(9):
                        permutation[index] = index_by_digit[other_line, digit_by_index[line, index]]
                    cycle_code = int(line // 3 == other_line // 3)
                    for index in range(9):  # count the indices on cycles of length 2 and 3
                        second_image = permutation[permutation[index]]
                        cycle_code += 2 * (second_image == index) + 32 * (permutation[second_image] == index)
                    line_hashes[line] += _mix_bits(cycle_code)
                    line_hashes[other_line] += _mix_bits(cycle_code)
            direction_hash = 0
            for top in range(0, 9, 3):
                direction_hash += _mix_bits(
                    _mix_bits(line_hashes[top]) + _mix_bits(line_hashes[top + 1]) + _mix_bits(line_hashes[top + 2])
                )
            fingerprints[row] += _mix_bits(direction_hash)


@jit_kernel
def _mix_bits(value: int) -> int:
    """Return a hash of `value`, such that different multisets rarely have equal sums. Products wrap at 64 bits."""
    value = (value + 1) * 0x2545F4914F6CDD1D
    return (value ^ value >> 29) * 0x5851F42D4C957F2D


@jit_kernel
def _align_batch(puzzles: Grids, solutions: Grids, targets: Grids, min_images: Grids, is_match: Mask) -> None:
    """Search the symmetries that map each of `solutions` onto its row of `targets`, and set `is_match` if one exists.

    `min_images` receives the least image of the puzzle under them. The choice of the box that maps to the target's
    first (2 x 18 x 18 ways) fixes the digit map. The target's first row and column then fix the order of all lines.
    """
    digit_map = np.empty(10, np.uint8)  # from the target's digits to the solution's
    column_by_digit, row_by_digit = np.empty((9, 10), np.uint8), np.empty((9, 10), np.uint8)
    rows, columns, image = np.empty(9, np.uint8), np.empty(9, np.uint8), np.empty(81, np.uint8)
    for index in range(len(puzzles)):
        puzzle, solution, target = puzzles[index], solutions[index], targets[index]
        is_match[index] = False
        for transposed in range(2):
            cells = CELL_INDICES[transposed]
            for cell in range(81):
                digit = solution[cells[cell // 9, cell % 9]]
                column_by_digit[cell // 9, digit], row_by_digit[cell % 9, digit] = cell % 9, cell // 9
            for top in FIRST_BAND_ORDERS:
                for left in FIRST_BAND_ORDERS:
                    for cell in range(9):
                        digit_map[target[cell // 3 * 9 + cell % 3]] = solution[cells[top[cell // 3], left[cell % 3]]]
                    # Nearly every choice fails on the first cell outside the box that it does not determine.
                    if solution[cells[top[1], column_by_digit[top[0], digit_map[target[3]]]]] != digit_map[target[12]]:
                        continue
                    for line in range(9):
                        columns[line] = column_by_digit[top[0], digit_map[target[line]]]
                        rows[line] = row_by_digit[left[0], digit_map[target[9 * line]]]
                    if not (_preserves_bands(rows) and _preserves_bands(columns)):
                        continue
                    maps_to_target = True
                    for cell in range(81):
                        source_cell = cells[rows[cell // 9], columns[cell % 9]]
                        maps_to_target &= solution[source_cell] == digit_map[target[cell]]
                        image[cell] = target[cell] if puzzle[source_cell] else 0
                    if maps_to_target and (not is_match[index] or _is_less(image, min_images[index])):
                        is_match[index] = True
                        for cell in range(81):
                            min_images[index, cell] = image[cell]


@jit_kernel
def _preserves_bands(lines: NDArray[np.uint8]) -> bool:
    """Return whether the permutation `lines`, whose first three are one band, preserves the other two bands."""
    return bool(lines[3] // 3 == lines[4] // 3 == lines[5] // 3)


@jit_kernel
def _is_less(first: Grids, second: Grids) -> bool:
    for cell in range(81):
        if first[cell] != second[cell]:
            return bool(first[cell] < second[cell])
    return False
