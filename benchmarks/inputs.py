"""Inputs for the commands, generated from a seed so that no code can have been tuned to them."""

import random
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sdlm import sudoku
from sdlm.builder.sources.generated import PuzzleSpec, sample_puzzles
from sdlm.builder.sources.upstream import UPSTREAM
from sdlm.harness.sat.dimacs import Formula
from sdlm.protocol import load_protocol
from sdlm.puzzles import read_rows
from sdlm.puzzles.writing import write_tables
from sdlm.sudoku.rng import create_keys
from sdlm.sudoku.text import format_grids

BATCH_ROWS = 100_000
HARD_PUZZLES_PER_SUBRANGE = 2000  # the other hard rows are transformed copies of these
CLAUSES_PER_VARIABLE = 4.26  # the ratio at which random 3-SAT is hardest


def write_table_stream(tables: Iterator[pa.Table], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    first_table = next(tables)
    write_tables(chain([first_table], tables), first_table.schema, path)


def generate_transformed_copies(
    puzzles: sudoku.Grids, key_name: str, row_count: int
) -> Iterator[tuple[np.ndarray, sudoku.Grids]]:
    """Yield `row_count` equivalent copies of `puzzles`, round-robin and in batches, after their originals' indices."""
    for start in range(0, row_count, BATCH_ROWS):
        row_indices = range(start, min(start + BATCH_ROWS, row_count))
        original_indices = np.array(row_indices) % len(puzzles)
        yield original_indices, sudoku.transform_grids(puzzles[original_indices], create_keys(key_name, row_indices))


def write_synthetic_upstream(directory: Path, seed: int, scale: int = 1) -> None:
    """Write the upstream dataset's files and columns to `directory`, with `scale` times its row counts.

    As upstream, hard rows share solution grids. The rows that `scale` adds are transformed copies.
    """
    for file_name, row_count in UPSTREAM.rows.items():
        write_table_stream(generate_upstream_tables(file_name, row_count, seed, scale), directory / file_name)


def generate_upstream_tables(file_name: str, upstream_row_count: int, seed: int, scale: int) -> Iterator[pa.Table]:
    side = "train" if "train" in file_name else "test"
    bucket = file_name.removesuffix(".csv").partition(f"{side}_")[2] or "original"
    originals = sample_bucket_puzzles(side, bucket, upstream_row_count, seed)
    ratings, row_count = sudoku.rate(originals), scale * upstream_row_count
    if len(originals) < row_count:
        batches = generate_transformed_copies(originals, file_name, row_count)
    else:
        batches = iter([(np.arange(row_count), originals[:row_count])])
    for original_indices, puzzles in batches:
        columns = {"quizzes": format_grids(puzzles), "solutions": format_grids(sudoku.solve(puzzles))}
        if bucket != "original":
            columns |= {
                "source": [f"puzzles{index % 5}_collection" for index in original_indices],
                "dataset": pa.repeat("sudoku_extreme", len(puzzles)),
                "official_rating": ratings[original_indices],
                "rating_type": pa.repeat("tdoku_backtracks", len(puzzles)),
                "difficulty_bucket": pa.repeat(bucket, len(puzzles)),
                "clues": sudoku.compute_clue_counts(puzzles),
                "split": pa.repeat(side, len(puzzles)),
            }
        yield pa.table(columns)


def sample_bucket_puzzles(side: str, bucket: str, row_count: int, seed: int) -> sudoku.Grids:
    """Return `row_count` puzzles of `bucket`, or for the hardest bucket a fixed number from each subrange."""
    subranges = [ratings for name, ratings in load_protocol("standard").subranges if name == bucket]
    if bucket == "original":
        counts_by_ratings = {None: row_count}
    elif bucket == "r5_19":
        counts_by_ratings = dict.fromkeys(subranges, HARD_PUZZLES_PER_SUBRANGE)
    else:
        counts_by_ratings = {range(subranges[0].start, subranges[-1].stop): row_count}
    return np.concatenate(
        [
            sample_puzzles(seed, PuzzleSpec(side, ratings), count, set(), lambda _: None)
            for ratings, count in counts_by_ratings.items()
        ]
    )


def write_hard_puzzles(path: Path, source_path: Path, row_count: int) -> None:
    """Write `row_count` transformed copies of the puzzles in `source_path`, in Sudoku Extreme's columns.

    They are as hard to solve as the originals, and any two such files overlap.
    """
    originals = np.concatenate([batch.puzzles for batch in read_rows(source_path)])

    def create_table(puzzles: sudoku.Grids) -> pa.Table:
        solutions, _, ratings = sudoku.search(puzzles, 1)
        return pa.table({"question": format_grids(puzzles), "answer": format_grids(solutions), "rating": ratings})

    batches = generate_transformed_copies(originals, path.name, row_count)
    write_table_stream((create_table(puzzles) for _, puzzles in batches), path)


def write_predictions(path: Path, split_path: Path) -> None:
    """Write the solutions in `split_path` as predictions."""
    table = pq.read_table(split_path, columns=["puzzle", "solution"]).rename_columns(["puzzle", "prediction"])
    write_table_stream(iter([table]), path)


def write_random_formula(path: Path, variable_count: int, seed: int) -> None:
    rng, variables = random.Random(seed), range(1, variable_count + 1)
    clauses = [
        [variable * rng.choice((1, -1)) for variable in rng.sample(variables, 3)]
        for _ in range(int(CLAUSES_PER_VARIABLE * variable_count))
    ]
    path.write_text(Formula.from_clauses(clauses).format_dimacs())
