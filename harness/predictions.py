"""`score`: store boards that were predicted elsewhere as a run."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.keywords import reject_unknown_keywords
from sdlm.puzzles.cells import StoredGrids, convert_to_digits
from sdlm.puzzles.columns import describe_columns
from sdlm.read_options import ReadOptions
from sdlm.sudoku import Grids
from sdlm.sudoku.text import format_grids, parse_grids

from .api.options import SamplingConfig
from .api.spec import PolicySpec
from .api.versions import get_versions
from .datasets.loading import load_dataset
from .datasets.predictions import (
    MISSING,
    BoardIndices,
    Predictions,
    convert_predictions,
    match_predictions,
    parse_predictions,
    read_prediction_files,
)
from .models.files import get_display_name
from .storage.run_writer import RunWriter
from .storage.runs import Run, open_run
from .tasks.board import PredictionsTask, count_flags, create_sample_columns

IN_MEMORY_NAME = "predictions"  # stands for a file's name
BOARDS_PER_CHUNK = 65536


@reject_unknown_keywords
def score(
    predictions: Any,
    split: str | None = None,
    data: str | Path = "release",
    limit: int | None = None,
    name: str | None = None,
    runs_dir: str | Path = "runs",
    *,
    samples: int | None = None,
    prediction_column: str | None = None,
    puzzle_column: str | None = None,
    solution_column: str | None = None,
    first_digit: int | None = None,
) -> Run:
    """Score the boards in `predictions` against `split` of `data`, and return a run called `name`.

    `predictions` is a path, a table, a data frame, a mapping of columns, a list of records, or an array of boards in
    the order of the split. Each puzzle's first `samples` boards count (default: all). A missing or unparsable board
    is unsolved. The other keyword-only parameters are those of `ReadOptions`.
    """
    options, sampling = (
        ReadOptions(puzzle_column, solution_column, first_digit, prediction_column),
        SamplingConfig(samples),
    )
    dataset = load_dataset(data, split, replace(options, prediction_column=None, is_shared=True))
    if dataset.input_kind != "puzzle":
        raise InputError(f"Boards cannot be scored on {dataset.source}. Name puzzles with --data.")
    if isinstance(predictions, str | os.PathLike):
        file_name = os.fsdecode(predictions)
        tables = read_prediction_files(file_name, options)
    else:
        file_name, tables = IN_MEMORY_NAME, iter([(Path(IN_MEMORY_NAME), convert_predictions(predictions, dataset))])
    parsed = parse_predictions(tables, file_name, options)
    board_indices = match_predictions(parsed, dataset, file_name, sampling.samples)
    check_boards(parsed, board_indices, options, file_name)
    spec = create_spec(name or get_display_name(file_name), parsed, board_indices, options)
    writer = RunWriter(Path(runs_dir), spec, dataset.sample_rows(limit), variant=spec.name)
    run = write_run(writer, parsed, board_indices, options)
    if failures := describe_unusable_boards(run):
        print_notice(f"{file_name}: {failures}.")
    return run


def count_samples(board_indices: BoardIndices) -> int:
    return len(next(iter(board_indices.values())))


def create_spec(
    name: str, predictions: Predictions, board_indices: BoardIndices, options: ReadOptions
) -> PolicySpec[None]:
    """Return a spec whose key depends on the boards as written, and not on the order of the puzzles."""
    task = PredictionsTask(count_samples(board_indices))
    texts_by_puzzle = [
        (puzzle, *(None if index == MISSING else predictions.board_texts[index] for index in indices))
        for puzzle, indices in sorted(board_indices.items())
    ]
    settings = {
        "policy": "predictions",
        "predictions": hashlib.sha256(json.dumps(texts_by_puzzle).encode()).hexdigest(),
    }
    settings |= task.settings | ({"first_digit": str(options.first_digit)} if options.digit_offset else {})
    return PolicySpec(name, {}, settings, task, BOARDS_PER_CHUNK // task.samples, None, versions=get_versions())


def write_run(writer: RunWriter, predictions: Predictions, board_indices: BoardIndices, options: ReadOptions) -> Run:
    """This uses no executor, which would record the time of the lookup as the model's."""
    boards, is_valid = convert_to_digits(predictions.boards, options.digit_offset)
    no_boards = [MISSING] * count_samples(board_indices)
    writer.begin_run()
    for chunk_index in writer.list_missing_chunks():
        puzzles = writer.get_chunk_inputs(chunk_index)["puzzle"].to_pylist()
        indices = np.array([board_indices.get(puzzle, no_boards) for puzzle in puzzles])
        writer.save_chunk(chunk_index, create_answers(indices, predictions.board_texts, boards, is_valid))
    writer.finish_if_complete()
    return open_run(writer.path)


def create_answers(
    indices: NDArray[np.int64], board_texts: list[str], boards: Grids, is_valid: NDArray[np.bool_]
) -> pa.Table:
    """Return the answer columns of PredictionsTask for `indices`, which has a column for each sample."""
    is_missing = indices == MISSING
    board_columns = [format_grids(boards[column] * (column != MISSING)[:, None]) for column in indices.T]
    text_columns = [
        pa.array([None if index == MISSING else board_texts[index] for index in column], pa.string())
        for column in indices.T.tolist()
    ]
    failures = {"missing": is_missing, "unparsable": ~is_valid[indices] & ~is_missing}
    return pa.table(
        create_sample_columns("board", board_columns)
        | create_sample_columns("text", text_columns)
        | {name: count_flags(flags) for name, flags in failures.items()}
    )


def describe_unusable_boards(run: Run) -> str:
    """Return a phrase that counts the missing and unparsable boards of `run`, or "" if it has none."""
    if not isinstance(task := run.task, PredictionsTask):
        return ""
    overall = run.scores["overall"]
    counts = {failure: round(overall[failure] * overall["n"] * task.samples) for failure in task.failure_metrics}
    listing = ", ".join(f"{count:,} {failure}" for failure, count in counts.items() if count)
    return listing and f"boards counted as unsolved: {listing}"


def check_boards(predictions: Predictions, board_indices: BoardIndices, options: ReadOptions, file_name: str) -> None:
    """Check each puzzle's first board for signs that the boards are not what the user meant to score."""
    puzzles, indices = parse_grids(pa.array(board_indices))[0], [first for first, *_ in board_indices.values()]
    boards = convert_to_digits(predictions.boards, options.digit_offset)[0]
    check_digit_offset(predictions.boards, indices, puzzles, options, file_name)
    check_echo(predictions, boards[indices], puzzles, options, file_name)
    is_clue = (puzzles > 0) & (boards[indices] > 0)
    if 2 * np.count_nonzero(is_clue & (boards[indices] != puzzles)) > is_clue.sum():
        print_notice(
            f"{file_name}: the boards contradict most clues. Check that they are in the order of their puzzles."
        )


def check_digit_offset(
    boards: StoredGrids, row_indices: list[int], puzzles: Grids, options: ReadOptions, file_name: str
) -> None:
    """Raise InputError if `boards` differ from most clues by one constant, other than the offset in `options`."""
    is_clue = (puzzles > 0) & boards.is_parsed[row_indices, None]
    differences = boards.numbers[row_indices][is_clue].astype(np.int32) - puzzles[is_clue]
    if options.first_digit == 1 or 2 * np.count_nonzero(differences == options.digit_offset) >= len(differences):
        return
    offsets, counts = np.unique(differences, return_counts=True)
    if 2 * counts.max() > len(differences) and (first_digit := offsets[counts.argmax()] + 1) >= 0:
        raise InputError(
            f"The clues show that the boards in {file_name} use the number {first_digit} for digit 1. Pass "
            f"--first-digit {first_digit}"
            + ("." if first_digit == 1 else ", or --first-digit 1 to score them as written.")
        )


def check_echo(predictions: Predictions, boards: Grids, puzzles: Grids, options: ReadOptions, file_name: str) -> None:
    """Report it if most `boards` are their `puzzles`. That is an error if the file may mean the puzzle by `board`."""
    if options.prediction_column or 2 * (boards == puzzles).all(axis=1).sum() <= len(puzzles):
        return
    column, row = predictions.board_column, predictions.first_row
    cause = f"The column {column!r} of {file_name} holds the puzzles themselves"
    if column.strip().lower() == "board" and (row.num_columns > 2 or predictions.key_column != "puzzle"):
        raise InputError(
            f"{cause}. {describe_columns(row)}. Name the predictions with --prediction-column, which also scores a "
            "model that echoes its puzzles."
        )
    print_notice(f"{cause}. If another column has the predictions, name it with --prediction-column.")
