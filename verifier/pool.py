"""The rows of all source files, validated and assigned to the train or test side."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from . import grids, limits
from .directory import ReleaseDirectory
from .equivalence import compute_fingerprints
from .errors import InvalidFileError, wrap_read_errors
from .grids import Grids, Indices, Mask
from .protocol import Protocol
from .puzzle_files import read_blocks
from .solver import solve_puzzles
from .threads import raise_if_cancelled

SIDES = ("train", "test")


@dataclass(frozen=True)
class SourcePool:
    """Source rows, bad ones included, sorted by file name and then by row index."""

    file_ranges: dict[str, range]
    puzzles: Grids
    solutions: Grids
    validity_codes: NDArray[np.uint8]
    clue_counts: NDArray[np.uint8]
    is_ambiguous: Mask  # has several solutions and no stored one, so its solution grid depends on the solver
    official_ratings: NDArray[np.float64]  # NaN if unrated
    has_other_rating_type: Mask
    side_indices: NDArray[np.int8]  # into SIDES, or -1
    source_column: pa.ChunkedArray

    @property
    def is_valid(self) -> Mask:
        return np.asarray(self.validity_codes == grids.VALID)

    @property
    def is_usable(self) -> Mask:
        """Whether each row is valid and not rated on another scale."""
        return self.is_valid & ~self.has_other_rating_type

    @cached_property
    def fingerprints(self) -> NDArray[np.int64]:
        """The fingerprint of each valid row's solution, and 0 for the other rows."""
        fingerprints, valid_rows = np.zeros(len(self.puzzles), np.int64), np.flatnonzero(self.is_valid)
        for rows in np.array_split(valid_rows, len(valid_rows) // 2**18 + 1):  # bounds the copy that indexing makes
            fingerprints[rows] = compute_fingerprints(self.solutions[rows])
        return fingerprints

    def is_on_side(self, side: str) -> Mask:
        return np.asarray(self.side_indices == SIDES.index(side))

    def resolve_collections(self, protocol: Protocol, subrange_indices: Indices) -> pa.ChunkedArray:
        """Return each row's `source` value or, if that is blank, the bucket of its entry in `subrange_indices`."""
        buckets = pa.array([subrange.bucket for subrange in protocol.subranges] + [""])
        defaults = buckets.take(subrange_indices % len(buckets))
        return pc.if_else(pc.equal(self.source_column, ""), defaults, self.source_column)

    def find_row(self, file: str, index: int) -> int:
        """Return the pool row that is row `index` of `file`, or -1."""
        rows = self.file_ranges.get(file, range(0))
        return rows[index] if 0 <= index < len(rows) else -1

    def locate_row(self, row: int) -> tuple[str, int]:
        """Return the file of the pool row `row`, and its index in that file."""
        file, rows = self._file_items[bisect_right(self._file_items, row, key=lambda item: item[1].stop)]
        return file, row - rows.start

    def format_location(self, row: int) -> str:
        return "raw/{} row {}".format(*self.locate_row(row))

    @cached_property
    def _file_items(self) -> list[tuple[str, range]]:
        return list(self.file_ranges.items())


def read_pool(directory: ReleaseDirectory, names: Iterable[str]) -> SourcePool:
    """Return the rows of the files `names` under raw/.

    Only one block of text is in memory at a time. Grids are appended in place, since concatenation would copy them.
    """
    puzzles, solutions = bytearray(), bytearray()
    file_ranges, blocks, source_chunks, row_count = {}, [], [], 0
    for name in sorted(names):
        start, bad_row_count = row_count, 0
        with directory.access_file(f"raw/{name}") as path:
            for table in read_blocks(path):
                raise_if_cancelled()
                with wrap_read_errors(f"raw/, up to {name},"):
                    limits.MAX_ROWS.enforce_on(row_count := row_count + len(table))
                block = _parse_block(table, name)
                bad_row_count += int((block["validity_codes"] != grids.VALID).sum())
                limits.MAX_BAD_ROWS.enforce_on(bad_row_count)
                puzzles += block.pop("puzzles").tobytes()
                solutions += block.pop("solutions").tobytes()
                blocks.append(block)
                source_chunks += table["source"].chunks
        file_ranges[name] = range(start, row_count)
    if not file_ranges:
        raise InvalidFileError("the release lists no source file")
    return SourcePool(
        file_ranges,
        np.frombuffer(puzzles, np.uint8).reshape(-1, 81),
        np.frombuffer(solutions, np.uint8).reshape(-1, 81),
        source_column=pa.chunked_array(source_chunks, pa.string()),
        **{field: np.concatenate([block[field] for block in blocks]) for field in blocks[0]},
    )


def infer_side(file: str) -> str | None:
    """Return the side that starts a word in the base name of `file`, or None if both or neither do."""
    sides = set(re.findall(r"(?<![^\W\d_])(train|test)", PurePosixPath(file).name.lower()))
    return sides.pop() if len(sides) == 1 else None


def _parse_block(table: pa.Table, file: str) -> dict[str, NDArray[Any]]:
    """Return the array fields of a `SourcePool` for `table`, one block of `file`."""
    puzzles, solutions = grids.parse_grids(table["puzzle"], "0._"), grids.parse_grids(table["solution"])
    ratings, has_bad_rating = _parse_ratings(table["rating"])
    codes = grids.compute_validity_codes(puzzles, solutions)

    unsolved_rows = np.flatnonzero(_is_in(table["solution"], "") & (codes != grids.PUZZLE_FORMAT))
    solution_counts, solutions[unsolved_rows] = solve_puzzles(puzzles[unsolved_rows])
    codes[unsolved_rows] = np.where(solution_counts == 0, grids.NO_SOLUTION, grids.VALID)
    is_ambiguous = np.zeros(len(table), np.bool_)
    is_ambiguous[unsolved_rows] = solution_counts > 1

    codes[has_bad_rating & (codes > grids.RATING_FORMAT)] = grids.RATING_FORMAT
    codes[np.asarray(table["ragged"], np.bool_)] = grids.FIELD_COUNT
    return {
        "puzzles": puzzles,
        "solutions": solutions,
        "validity_codes": codes,
        "clue_counts": grids.count_clues(puzzles),
        "is_ambiguous": is_ambiguous,
        "official_ratings": ratings,
        "has_other_rating_type": ~_is_in(pc.utf8_lower(table["rating_type"]), "", "tdoku_backtracks"),
        "side_indices": _parse_sides(table["split"], file),
    }


def _is_in(column: pa.ChunkedArray, *values: str) -> Mask:
    return np.asarray(pc.is_in(column, pa.array(values)), np.bool_)


def _parse_ratings(column: pa.ChunkedArray) -> tuple[NDArray[np.float64], Mask]:
    """Return the ratings in `column` (NaN for none), and whether each is neither blank nor a decimal number."""
    texts = pc.unique(column)
    values = [float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text) else np.nan for text in texts.to_pylist()]
    ratings = np.array(values)[np.asarray(pc.index_in(column, texts), np.int64)]
    return ratings, np.isnan(ratings) & ~_is_in(column, "")


def _parse_sides(split_column: pa.ChunkedArray, file: str) -> NDArray[np.int8]:
    sides = pc.if_else(pc.equal(split_column, ""), infer_side(file) or "", pc.utf8_lower(split_column))
    return np.asarray(pc.index_in(sides, pa.array(SIDES)).fill_null(-1), np.int8)
