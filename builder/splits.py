"""Computes a split's columns and writes them as Parquet."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from sdlm.protocol import Protocol
from sdlm.sudoku import mean_rating, rate
from sdlm.sudoku.hashing import Digests, compute_sha256
from sdlm.sudoku.overlap import Solved, compute_class_ids, compute_puzzle_ids, compute_renamed_ids
from sdlm.sudoku.text import ZERO, format_grids, format_hex

from .pool import Indices, Pool
from .selection import argsort_digests

LOW_CARDINALITY_COLUMNS = [
    "difficulty_bucket",
    "difficulty_subbucket",
    "source_collection",
    "release_split",
    "source_file",
    "official_rating",
    "clues",
    "rating",
    "mean_rating",
]


class Split(NamedTuple):
    pool_rows: Indices  # in stored order
    solved: Solved
    table: pa.Table


def create_split(name: str, selected_rows: Indices, pool: Pool, protocol: Protocol) -> Split:
    """Return the split `name`, which has the `selected_rows` of `pool` sorted by puzzle ID."""
    puzzle_ids = compute_puzzle_ids(pool.solved.puzzles[selected_rows])
    order = argsort_digests(puzzle_ids)
    rows = selected_rows[order]
    solved = pool.solved.take(rows)
    ratings, subrange_indices = rate(solved.puzzles), pool.subrange_indices[rows]
    file_names, (file_indices, row_indices) = list(pool.row_counts), pool.locate_rows(rows)
    columns = {
        "example_id": format_hex(compute_example_ids(file_names, file_indices, row_indices)),
        "puzzle_id": format_hex(puzzle_ids[order]),
        "digit_normalized_id": format_hex(compute_renamed_ids(solved.puzzles, solved.solutions)),
        "puzzle": format_grids(solved.puzzles),
        "solution": format_grids(solved.solutions),
        "difficulty_bucket": pa.array([subrange.bucket for subrange in protocol.subranges]).take(subrange_indices),
        "difficulty_subbucket": pa.array([subrange.name for subrange in protocol.subranges]).take(subrange_indices),
        "official_rating": pa.array(pool.claimed_ratings[rows], from_pandas=True),
        "clues": pa.array(pool.clue_counts[rows], pa.int32()),
        "source_collection": pa.array(pool.collection_names).take(pool.collection_codes[rows]),
        "release_split": pa.repeat(name, len(rows)),
        "source_file": pa.array(file_names).take(file_indices),
        "source_row_index": pa.array(row_indices, pa.int64()),
        "canonical_id": format_hex(compute_class_ids(solved.puzzles)),
        "solution_class_id": format_hex(solved.solution_classes),
        "rating": pa.array(ratings, pa.int32()),
        "mean_rating": pa.array(mean_rating(solved.puzzles, ratings)),
    }
    return Split(rows, solved, pa.table(columns))


def compute_example_ids(file_names: list[str], file_indices: Indices, row_indices: NDArray[np.int64]) -> Digests:
    """Return the SHA-256 of each "{file name}:{row index}". Rows with the same file and digit count form a batch."""
    example_ids, powers = np.empty((len(file_indices), 32), np.uint8), 10 ** np.arange(19)
    batch_keys = file_indices * len(powers) + np.searchsorted(powers, np.maximum(row_indices, 1), "right")
    order = np.argsort(batch_keys)
    for batch in np.split(order, np.flatnonzero(np.diff(batch_keys[order])) + 1):
        file_index, digit_count = divmod(batch_keys[batch[0]], len(powers))
        digits = row_indices[batch, None] // powers[digit_count - 1 :: -1] % 10
        example_ids[batch] = compute_sha256(digits.astype(np.uint8), f"{file_names[file_index]}:".encode(), ZERO)
    return example_ids


def write_split(split: Split, path: Path) -> None:
    pq.write_table(
        split.table,
        path,
        row_group_size=32768,
        compression="zstd",
        compression_level=1,
        use_dictionary=LOW_CARDINALITY_COLUMNS,
        write_statistics=LOW_CARDINALITY_COLUMNS,
        store_schema=False,  # without the Arrow schema, `large_string` columns are read back as `string`
    )
