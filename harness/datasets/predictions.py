"""Boards that were predicted elsewhere: reading them, and matching them with a dataset's puzzles."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.puzzles.arrays import TORCH_EXTENSIONS, are_class_scores
from sdlm.puzzles.cells import (
    TEXT_TYPES,
    StoredGrids,
    decode_grids,
    flatten_lists,
    parse_stored_grids,
)
from sdlm.puzzles.columns import describe_columns, find_column, find_path, find_standard_name, is_list
from sdlm.puzzles.discovery import find_inputs
from sdlm.puzzles.extraction import extract_board
from sdlm.puzzles.tables import read_tables
from sdlm.puzzles.text import NUMBER_PATTERN, SPREADSHEET_DAMAGE
from sdlm.read_options import ReadOptions
from sdlm.sudoku import CELLS
from sdlm.sudoku.text import format_grids, parse_grids

from ..api.options import MAX_SAMPLES
from .dataset import Dataset
from .memory import convert_to_table

KEY_COLUMNS = {"puzzle": "puzzle", "label": "solution", "solution": "solution"}  # the dataset's column for the file's
ARRAY_EXTENSIONS = (".npy", ".npz", *TORCH_EXTENSIONS)
MISSING = -1  # the index of a board that a puzzle lacks

type BoardIndices = dict[str, list[int]]  # by puzzle: an index into `Predictions`, or MISSING, for each sample


class Predictions(NamedTuple):
    """One entry for each board. A row with several boards has several entries."""

    key_column: str  # the dataset's column by which boards are matched
    keys: list[str]  # each board's value of it
    board_texts: list[str]  # each board, as written
    boards: StoredGrids
    board_column: str
    first_row: pa.Table


def read_prediction_files(file_name: str, options: ReadOptions) -> Iterator[tuple[Path, pa.Table]]:
    for puzzle_input in find_inputs(Path(file_name), file_name):
        for path in puzzle_input.paths:
            yield from ((path, table) for table in read_tables(path, str(path), options, ("prediction", *KEY_COLUMNS)))


def convert_predictions(predictions: Any, dataset: Dataset) -> pa.Table:
    """Return `predictions` as a table. Boards without any column names must be in the order of `dataset`."""
    table = convert_to_table(predictions, column_name="")
    if table.column_names != [""]:
        return table
    if len(table) != len(dataset.table):
        raise InputError(
            f"Boards without their puzzles must be in the order of the {len(dataset.table):,} rows of {dataset.split}, "
            f"but there are {len(table):,}. Pass {{'puzzle': puzzles, 'prediction': boards}}."
        )
    return pa.table({"puzzle": dataset.table["puzzle"], "prediction": table[""]})


def parse_predictions(tables: Iterator[tuple[Path, pa.Table]], file_name: str, options: ReadOptions) -> Predictions:
    """Return the boards in `tables`, each of which comes with the path of its file."""
    keys, board_texts, board_blocks, row_offset = list[str](), list[str](), list[StoredGrids](), 0
    for path, table in ((path, table) for path, table in tables if len(table)):
        column, board_counts = split_samples(find_column(table, "prediction", str(path), options))
        key_role = find_key_role(table, str(path), options)
        row_indices = np.repeat(np.arange(len(table)), board_counts)
        board_blocks.append(parse_boards(column, file_name, row_offset + row_indices))
        board_texts += ["" if value is None else str(value) for value in column.to_pylist()]
        keys += parse_keys(table, key_role, file_name, row_offset, options).take(row_indices).to_pylist()
        board_column, first_row = find_path(table, "prediction", file_name, options) or "", table.slice(0, 1)
        row_offset += len(table)
    if not keys:
        raise InputError(f"{file_name} has no predictions. docs/own-data.md describes the format.")
    numbers, is_parsed, is_present = map(np.concatenate, zip(*(block[:3] for block in board_blocks), strict=True))
    boards = StoredGrids(numbers, is_parsed, is_present, None, is_plain=False)
    return Predictions(KEY_COLUMNS[key_role], keys, board_texts, boards, board_column, first_row)


def split_samples(column: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """Return `column` with one board in each row, and the number of boards in each of its original rows.

    Rows hold several boards if one has two texts that could each be a grid, or if all have multiples of 81 digits.
    """
    unchanged = column, np.ones(len(column), np.int64)
    if not is_list(column.type):
        return unchanged
    leaves, offsets, _ = flatten_lists(column)
    lengths = np.diff(offsets)
    if leaves.type in TEXT_TYPES:
        is_long = pc.binary_length(leaves.cast(pa.string())).fill_null(0).to_numpy() >= CELLS
        return (leaves, lengths) if np.diff(np.append(0, is_long.cumsum())[offsets]).max() > 1 else unchanged
    is_numeric = pa.types.is_integer(leaves.type) or pa.types.is_floating(leaves.type)
    if not is_numeric or lengths.max() <= CELLS or (lengths % CELLS).any():
        return unchanged
    if are_class_scores(leaves.fill_null(0).to_numpy()):
        return unchanged
    return pa.FixedSizeListArray.from_arrays(leaves, CELLS), lengths // CELLS


def find_key_role(table: pa.Table, file_name: str, options: ReadOptions) -> str:
    """Return the role of the column that identifies a row's puzzle. A column in `options` comes first."""
    named_columns = tuple(options.columns_by_role.values())
    roles = [role for role in KEY_COLUMNS if role in options.columns_by_role]
    if role := next(iter(roles), None) or next(
        (role for role in KEY_COLUMNS if find_standard_name(table, role, file_name, named_columns)), None
    ):
        return role
    if not find_path(table, "puzzle", file_name, options):
        raise InputError(
            f"{file_name} needs a column of puzzles or solutions, such as one named puzzle or label. "
            f"{describe_columns(table)}. Name one with --puzzle-column or --solution-column."
        )
    return "puzzle"


def parse_keys(table: pa.Table, role: str, file_name: str, row_offset: int, options: ReadOptions) -> pa.Array:
    stored = parse_stored_grids(find_column(table, role, file_name, options), KEY_COLUMNS[role], file_name)
    check_not_numbers(stored, file_name, row_offset + np.arange(len(table)))
    grids, is_valid = decode_grids(stored, KEY_COLUMNS[role], options.digit_offset, file_name)
    if not is_valid.all():
        raise InputError(
            f"{file_name}: row {row_offset + is_valid.argmin():,} (from 0) has no {role} of 81 cells. Correct that "
            "row, or name another column with --puzzle-column or --solution-column."
        )
    return format_grids(grids)


def parse_boards(column: pa.Array, file_name: str, row_indices: NDArray[np.int64]) -> StoredGrids:
    """Return the boards in `column`. A text that is not itself a grid gives the result of `extract_board`."""
    stored = parse_stored_grids(column, "prediction", file_name)
    check_not_numbers(stored, file_name, row_indices)
    if stored.texts is not None and (is_free_text := ~stored.is_parsed).any():
        boards = [extract_board(text) or "" for text in stored.texts.filter(is_free_text).to_pylist()]
        stored.numbers[is_free_text], stored.is_parsed[is_free_text] = parse_grids(pa.array(boards))
    return stored


def check_not_numbers(stored: StoredGrids, file_name: str, row_indices: NDArray[np.int64]) -> None:
    """Raise InputError if a spreadsheet converted a text of `stored` to a number."""
    if stored.texts is not None and not stored.is_parsed.all():
        is_number = np.asarray(pc.match_substring_regex(stored.texts, f"^(?:{NUMBER_PATTERN})$"))
        if is_number.any():
            example = f"{stored.texts[is_number.argmax()].as_py()} in row {row_indices[is_number.argmax()]:,} (from 0)"
            raise InputError(f"{file_name}: {SPREADSHEET_DAMAGE.format(example)}.")


def match_predictions(
    predictions: Predictions, dataset: Dataset, file_name: str, sample_count: int | None
) -> BoardIndices:
    """Return the same number of indices for each puzzle that has a board: `sample_count`, or as many as there are."""
    key_column, table = predictions.key_column, dataset.table
    puzzles_by_key, indices_by_key = defaultdict[str, list[str]](list), defaultdict[str, list[int]](list)
    for puzzle, key in dict(zip(table["puzzle"].to_pylist(), table[key_column].to_pylist(), strict=True)).items():
        puzzles_by_key[key].append(puzzle)
    for index, key in enumerate(predictions.keys):
        if key in puzzles_by_key:
            indices_by_key[key].append(index)
    if not indices_by_key:
        raise InputError(f"No row of {file_name} matches a {key_column} of {dataset.split}. Check --split and --data.")
    if count := len(predictions.keys) - sum(map(len, indices_by_key.values())):
        print_notice(
            f"{file_name}: rows that match no {key_column} of {dataset.split}, and were not scored: {count:,}."
        )
    groups = [(puzzles_by_key[key], indices) for key, indices in indices_by_key.items()]
    if (sample_count or 1) == 1 and all(has_one_board_each(*group, predictions.board_texts) for group in groups):
        return {puzzle: [index] for group in groups for puzzle, index in zip(*group, strict=False)}
    if any(len(puzzles) > 1 for puzzles, _ in groups):
        raise InputError(
            f"{file_name} has several boards for a solution that puzzles of {dataset.split} share, so they cannot be "
            "matched. Add a column of puzzles."
        )
    sample_count = sample_count or infer_sample_count({len(indices) for _, indices in groups}, file_name)
    return {puzzle: (indices + [MISSING] * sample_count)[:sample_count] for (puzzle,), indices in groups}


def has_one_board_each(puzzles: list[str], indices: list[int], board_texts: list[str]) -> bool:
    """Return whether the boards beyond one for each of `puzzles` are repeats, as a distributed sampler pads with."""
    first_texts = {board_texts[index] for index in indices[: len(puzzles)]}
    return all(board_texts[index] in first_texts for index in indices[len(puzzles) :])


def infer_sample_count(board_counts: set[int], file_name: str) -> int:
    low, high = min(board_counts), max(board_counts)
    if low < high:
        raise InputError(
            f"{file_name} has from {low:,} to {high:,} boards for a puzzle. Give each the same number, or pass "
            "--samples N to score each puzzle's first N, with missing ones as unsolved."
        )
    if high > MAX_SAMPLES:
        raise InputError(f"{file_name} has {high:,} boards for a puzzle. Pass --samples {MAX_SAMPLES} or fewer.")
    return high
