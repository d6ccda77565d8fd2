"""The four levels at which two rows overlap, and the ids that detect each level."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .forms import canonical
from .grids import CELLS, Grids, make_readonly_view
from .hashing import Digests, compute_sha256
from .jit import jit_kernel, map_in_chunks
from .rng import Keys
from .text import ZERO

LEVELS = ("exact", "digit_renamed", "symmetry", "solution_grid")  # each implies the next
NO_OVERLAP = len(LEVELS)


class Solved(NamedTuple):
    """Puzzles with their solutions."""

    puzzles: Grids
    solutions: Grids
    solution_classes: Digests  # `compute_class_ids(solutions)`

    def take(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> Solved:
        return Solved(*(column[rows] for column in self))


class Overlap(NamedTuple):
    levels: NDArray[np.uint8]  # for each row, the closest level reached, as an index into LEVELS; or NO_OVERLAP
    partners: NDArray[np.int64]  # the first earlier row at that level; or -1

    def count_by_level(self) -> dict[str, int]:
        """Return the number of rows that overlap at each level or a closer one."""
        return {name: int((self.levels <= level).sum()) for level, name in enumerate(LEVELS)}


def compute_puzzle_ids(puzzles: Grids) -> Digests:
    """Return the SHA-256 of each of `puzzles`, written as 81 digits."""
    return compute_sha256(puzzles, offset=ZERO)


def compute_puzzle_keys(puzzles: Grids) -> Keys:
    """Return a random key for each of `puzzles`. The keys sort in the order of `puzzle_id`."""
    return compute_puzzle_ids(puzzles).view(">u8")[:, 0].astype(np.uint64)


def compute_class_ids(grids: Grids) -> Digests:
    """Return an id for each of `grids`. Two ids are equal exactly when the grids are equivalent."""
    ids = np.empty((len(grids), 32), np.uint8)
    map_in_chunks(lambda rows: np.copyto(ids[rows], compute_puzzle_ids(canonical(grids[rows]))), len(grids))
    return ids


def compute_renamed_ids(puzzles: Grids, solutions: Grids) -> Digests:
    """Return the SHA-256 of each puzzle followed by its solution, renamed so that the solution starts 123456789."""
    pairs = np.hstack([puzzles, solutions])
    rename_by_first_row(pairs, np.zeros(256, np.uint8))
    return compute_puzzle_ids(pairs)


@jit_kernel
def rename_by_first_row(pairs: NDArray[np.uint8], digit_map: NDArray[np.uint8]) -> None:
    for row in range(len(pairs)):
        for column in range(9):
            digit_map[pairs[row, CELLS + column]] = column + 1
        for cell in range(2 * CELLS):
            pairs[row, cell] = digit_map[pairs[row, cell]]


def find_indices(ids: Digests, known_ids: Digests) -> NDArray[np.int64]:
    """Return the first index in `known_ids` of each of `ids`, or -1."""
    return np.array(pc.index_in(wrap_digests(ids), wrap_digests(known_ids)).fill_null(-1), np.int64)


def wrap_digests(digests: Digests) -> pa.FixedSizeBinaryArray:
    return pa.Array.from_buffers(pa.binary(32), len(digests), [None, pa.py_buffer(make_readonly_view(digests))])


def find_overlap(earlier: Solved, later: Solved | None = None) -> Overlap:
    """Return how each row of `later` overlaps `earlier`. Without `later`, compare each row with those before it."""
    is_self_comparison = later is None
    later = earlier if later is None else later
    partners = find_indices(later.solution_classes, earlier.solution_classes)
    if is_self_comparison:
        partners[partners == np.arange(len(partners))] = -1
    levels = np.where(partners < 0, NO_OVERLAP, NO_OVERLAP - 1).astype(np.uint8)

    # The closer levels are only possible between rows that share a solution grid, and those are usually few.
    rows = np.flatnonzero(partners >= 0)
    shared_classes = earlier.solution_classes[np.unique(partners[rows])]
    candidates = np.flatnonzero(find_indices(earlier.solution_classes, shared_classes) >= 0)
    row_ids, candidate_ids = compute_level_ids(later, rows), compute_level_ids(earlier, candidates)
    for level in (2, 1, 0):
        matches = find_indices(row_ids[level], candidate_ids[level])
        is_closer = (matches >= 0) & (candidates[matches] < rows if is_self_comparison else True)
        levels[rows[is_closer]], partners[rows[is_closer]] = level, candidates[matches[is_closer]]
    return Overlap(levels, partners)


def compute_level_ids(solved: Solved, rows: NDArray[np.intp]) -> tuple[Digests, Digests, Digests]:
    """Return the ids of `rows` for each of the first three LEVELS."""
    puzzles, solutions = solved.puzzles[rows], solved.solutions[rows]
    return compute_puzzle_ids(puzzles), compute_renamed_ids(puzzles, solutions), compute_class_ids(puzzles)
