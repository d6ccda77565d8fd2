"""`label`: computes the solution, ratings, IDs and lookahead sets of each puzzle in a file."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sdlm.console import print_notice, show_progress
from sdlm.errors import InputError
from sdlm.keywords import reject_unknown_keywords
from sdlm.puzzles import PROBLEMS, Rows, read_rows
from sdlm.puzzles.columns import describe_columns
from sdlm.puzzles.writing import TABLE_FORMATS, check_output, write_csv, write_tables
from sdlm.read_options import DEFAULT_OPTIONS, ReadOptions
from sdlm.sudoku import CELLS, Grids, compute_clue_counts, consistent_values, mean_rating, search
from sdlm.sudoku.grids import ALL_DIGITS
from sdlm.sudoku.overlap import compute_class_ids
from sdlm.sudoku.text import format_grids, format_hex

LABEL_COLUMNS = {
    "puzzle": pa.string(),
    "solution": pa.string(),
    "solutions": pa.int32(),
    "clues": pa.int32(),
    "rating": pa.int32(),
    "mean_rating": pa.float64(),
    "canonical_id": pa.string(),
    "solution_class_id": pa.string(),
}


@reject_unknown_keywords
def label(
    file: str | Path,
    stages: Iterable[int] = (),
    *,
    puzzle_column: str | None = None,
    solution_column: str | None = None,
    first_digit: int | None = None,
) -> pa.Table:
    """Return a row of labels for each puzzle in `file`, in order, with a column of lookahead sets per `stages` item.

    Columns that require a unique solution are null for a puzzle that has none or several. `file` may be a
    directory. The other parameters are those of `ReadOptions`.
    """
    options = ReadOptions(puzzle_column, solution_column, first_digit)
    return pa.concat_tables(label_blocks(Path(file), sorted(set(stages)), options))


def write_labels(
    file: Path, stages: Iterable[int], output: Path | None, overwrite: bool, options: ReadOptions = DEFAULT_OPTIONS
) -> None:
    """Stream the result of `label` to `output` or, if that is None, to standard output as CSV."""
    stages = sorted(set(stages))
    tables, schema = label_blocks(file, stages, options), create_schema(stages)
    if output is None:
        write_csv(tables, schema, sys.stdout.buffer)
    else:
        check_output(output, TABLE_FORMATS, file.rglob("*") if file.is_dir() else [file], overwrite)
        with show_progress("Labeling"):
            write_tables(tables, schema, output)


def create_schema(stages: list[int]) -> pa.Schema:
    return pa.schema(LABEL_COLUMNS | {f"stage{stage}": pa.string() for stage in stages})


def label_blocks(file: Path, stages: list[int], options: ReadOptions) -> Iterator[pa.Table]:
    invalid_count = 0
    for rows in read_rows(file, options=options):
        check_puzzles_parsed(rows)
        invalid_count += int(np.count_nonzero(rows.problems))
        yield compute_labels(rows.puzzles, stages)
    if invalid_count:
        print_notice(f"{file}: ignored an invalid solution or rating in {invalid_count:,} rows. See `sdlm audit`.")


def check_puzzles_parsed(rows: Rows) -> None:
    """Raise InputError for a row without a puzzle. Labels correspond to rows by index, so none can be skipped."""
    has_puzzle = rows.has_puzzle()
    if not has_puzzle.all():
        index = int(has_puzzle.argmin())
        is_ragged = PROBLEMS[rows.problems[index]] == "field_count"
        cause = "has more or fewer fields than the header" if is_ragged else "has no puzzle of 81 cells (0-9, . or _)"
        remedy = "Fix or remove it; `sdlm audit` counts such rows"
        if not has_puzzle.any() and rows.table.num_columns > 1:
            remedy = f"{describe_columns(rows.table)}. Name another with --puzzle-column"
        raise InputError(f"{rows.file}: row {rows.start + index:,} (from 0) {cause}. {remedy}.")


def compute_labels(puzzles: Grids, stages: list[int]) -> pa.Table:
    solutions, solution_counts, ratings = search(puzzles)
    is_unique = solution_counts == 1
    ratings[~is_unique] = -1

    def mask_non_unique(column: pa.Array) -> pa.Array:
        return column if is_unique.all() else pc.if_else(is_unique, column, None)

    columns = [
        format_grids(puzzles),
        mask_non_unique(format_grids(solutions)),
        solution_counts,
        compute_clue_counts(puzzles),
        mask_non_unique(ratings),
        mask_non_unique(mean_rating(puzzles, ratings)),
        format_hex(compute_class_ids(puzzles)),
        mask_non_unique(format_hex(compute_class_ids(solutions))),
        *(format_lookahead_sets(puzzles, stage) for stage in stages),
    ]
    return pa.table(columns, schema=create_schema(stages))


def format_lookahead_sets(puzzles: Grids, stage: int) -> pa.Array:
    """Return 81 space-separated tokens per puzzle: a cell's digits at `stage`, "0" for none, or "-" if it is filled."""
    tokens = [
        "".join(str(bit + 1) for bit in range(9) if digit_mask >> bit & 1) or "0"
        for digit_mask in range(ALL_DIGITS + 1)
    ]
    cells = pa.array([*tokens, "-"]).take(np.where(puzzles, len(tokens), consistent_values(puzzles, stage)).ravel())
    return pc.binary_join(pa.ListArray.from_arrays(np.arange(0, len(cells) + 1, CELLS), cells), " ")
