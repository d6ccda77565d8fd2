"""Reads every source row into columns, with its validity, side and subrange."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.protocol import Protocol
from sdlm.puzzles import PROBLEMS, Labels, Rows
from sdlm.sudoku import Grids, compute_clue_counts, rate
from sdlm.sudoku.hashing import Digests
from sdlm.sudoku.jit import map_in_threads
from sdlm.sudoku.overlap import Solved, compute_class_ids

from .chunks import concatenate_and_clear
from .groups import SIDES
from .sources.upstream import UPSTREAM

type Indices = NDArray[np.intp]

OUT_OF_SCOPE_REASONS = ("other_rating_type", "no_bucket", "no_side")  # valid rows that the protocol cannot use
EXCLUSION_REASONS = (*PROBLEMS, *OUT_OF_SCOPE_REASONS)  # index 0 means that the row is eligible for selection


@dataclass(frozen=True)
class Pool:
    """All rows of all source files, ordered by file and row index."""

    row_counts: dict[str, int]  # by file name
    solved: Solved
    collection_codes: NDArray[np.int32]  # indices into `collection_names`
    collection_names: list[str]  # sorted
    claimed_ratings: NDArray[np.float64]  # NaN for unrated rows
    clue_counts: NDArray[np.uint8]
    exclusion_codes: NDArray[np.uint8]  # indices into EXCLUSION_REASONS
    side_indices: NDArray[np.int8]  # indices into SIDES
    subrange_indices: NDArray[np.int16]  # indices into `Protocol.subranges`

    @property
    def is_upstream(self) -> bool:
        """Whether the source has exactly upstream's file names and row counts."""
        return self.row_counts == UPSTREAM.rows

    @property
    def is_valid(self) -> NDArray[np.bool_]:
        return ~is_invalid(self.exclusion_codes)

    @property
    def is_eligible(self) -> NDArray[np.bool_]:
        return np.asarray(self.exclusion_codes == 0)

    @cached_property
    def file_offsets(self) -> NDArray[np.int64]:
        return np.cumsum([0, *self.row_counts.values()])

    def locate_rows(self, rows: Indices) -> tuple[Indices, NDArray[np.int64]]:
        """Return the file of each of `rows`, as an index into `row_counts`, and its row index in that file."""
        file_indices = np.searchsorted(self.file_offsets, rows, "right") - 1
        return file_indices, rows - self.file_offsets[file_indices]

    def locate_rows_by_name(self, rows: Indices) -> list[tuple[str, int]]:
        """Return the file name of each of `rows`, and its row index in that file."""
        file_names = list(self.row_counts)
        return [
            (file_names[file_index], int(row_index))
            for file_index, row_index in zip(*self.locate_rows(rows), strict=True)
        ]

    def find_valid_collections(self) -> set[str]:
        """Return the names of the collections that have a valid row."""
        sizes = np.bincount(self.collection_codes[self.is_valid])
        return {self.collection_names[code] for code in np.flatnonzero(sizes)}


class PoolBlock(NamedTuple):
    """The pool columns of consecutive rows of one file."""

    puzzles: Grids
    solutions: Grids
    solution_classes: Digests
    claimed_ratings: NDArray[np.float64]
    clue_counts: NDArray[np.uint8]
    exclusion_codes: NDArray[np.uint8]
    side_indices: NDArray[np.int8]
    subrange_indices: NDArray[np.int16]
    collections: Labels


def create_pool(blocks_by_file: dict[str, list[PoolBlock]]) -> Pool:
    """Return the concatenation of `blocks_by_file` in the order of the file names, and empty its lists."""
    file_names = sorted(blocks_by_file)
    row_counts = {name: sum(len(block.puzzles) for block in blocks_by_file[name]) for name in file_names}
    *column_chunks, collections = map(
        list, zip(*(block for name in file_names for block in blocks_by_file[name]), strict=True)
    )
    for blocks in blocks_by_file.values():
        blocks.clear()  # drops the last reference to each block, so that concatenation can free the chunks
    columns: list[Any] = map_in_threads(concatenate_and_clear, column_chunks)
    return Pool(row_counts, Solved(*columns[:3]), *merge_labels(collections), *columns[3:])


def merge_labels(blocks: list[Labels]) -> Labels:
    """Return the concatenation of `blocks`, encoded against the sorted union of their names."""
    names = sorted({name for block in blocks for name in block.names})
    codes_by_name = {name: code for code, name in enumerate(names)}
    codes = [np.array([codes_by_name[name] for name in block.names], np.int32)[block.codes] for block in blocks]
    return Labels(np.concatenate(codes), names)


def classify_rows(rows: Rows, file_name: str, protocol: Protocol) -> PoolBlock:
    """Return the pool columns of `rows`. Missing solutions are computed, and unrated rows are bucketed by `rate`."""
    rows = rows.fill_missing_solutions()
    is_unrated, computed_ratings = np.isnan(rows.ratings) & (rows.problems == 0), np.zeros(len(rows), np.int32)
    computed_ratings[is_unrated] = rate(rows.puzzles[is_unrated])
    subrange_indices = protocol.find_subranges(protocol.fill_missing_ratings(rows.ratings, computed_ratings))
    side_indices = find_sides(rows, file_name)
    out_of_scope_codes = np.select(
        [~rows.has_comparable_rating(), subrange_indices < 0, side_indices < 0],
        range(len(PROBLEMS), len(EXCLUSION_REASONS)),
    )
    return PoolBlock(
        puzzles=rows.puzzles,
        solutions=rows.solutions,
        solution_classes=compute_class_ids(rows.solutions),
        claimed_ratings=rows.ratings,
        clue_counts=compute_clue_counts(rows.puzzles),
        exclusion_codes=np.where(rows.problems, rows.problems, out_of_scope_codes).astype(np.uint8),
        side_indices=side_indices,
        subrange_indices=subrange_indices,
        collections=find_collections(rows, subrange_indices, protocol),
    )


def find_collections(rows: Rows, subrange_indices: NDArray[np.int16], protocol: Protocol) -> Labels:
    """Return each row's collection: its `source` value, else the name of its bucket, else the empty string."""
    codes, names = rows.get_labels("source")
    is_unnamed = np.array([not name for name in names])[codes]
    codes = np.where(is_unnamed, len(names) + 1 + subrange_indices.astype(np.int32), codes)
    return Labels(codes, [*names, "", *(subrange.bucket for subrange in protocol.subranges)])


def find_sides(rows: Rows, file_name: str) -> NDArray[np.int8]:
    """Return each row's index in SIDES, or -1: by its `split` value or, where that is empty, by `file_name`."""
    codes, names = rows.get_labels("split")
    sides = [name.lower() for name in names]
    if np.array([not side for side in sides])[codes[rows.problems == 0]].any():
        sides = [side or parse_side(file_name, rows.file) for side in sides]
    return np.array([SIDES.index(side) if side in SIDES else -1 for side in sides], np.int8)[codes]


def parse_side(file_name: str, display_name: str) -> str:
    sides: set[str] = set(re.findall(r"(?<![a-z])(?:train|test)", PurePosixPath(file_name).name.lower()))
    if len(sides) != 1:
        cause = "both train and test" if sides else "neither train nor test"
        raise InputError(
            f"{display_name} has rows without a `split` value, and its name contains {cause}. Rename the file, or "
            "add that column."
        )
    return sides.pop()


def is_invalid(exclusion_codes: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return (exclusion_codes > 0) & (exclusion_codes < len(PROBLEMS))


def check_invalid_fraction(exclusion_codes: NDArray[np.uint8], display_name: str) -> None:
    """Raise InputError if more than half of a file's rows are invalid."""
    invalid_codes = exclusion_codes[is_invalid(exclusion_codes)]
    if 2 * len(invalid_codes) > len(exclusion_codes):
        [(code, _)] = Counter(invalid_codes.tolist()).most_common(1)
        raise InputError(
            f"{display_name}: {len(invalid_codes):,} of its {len(exclusion_codes):,} rows are invalid, most often for "
            f"{EXCLUSION_REASONS[code]}, first in row {np.argmax(exclusion_codes == code)} (from 0). Fix or remove "
            "the file; see docs/puzzle-files.md."
        )
