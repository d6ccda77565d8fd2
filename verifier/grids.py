"""Puzzles and solutions as arrays of 81 bytes per row: decoding, validation and hashing."""

from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .jit import jit_kernel
from .threads import raise_if_cancelled, run_in_batches

Grids = NDArray[np.uint8]  # shape (n, 81): 0 for an empty cell, above 9 for an invalid character
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

# In order of precedence. A row's validity code is an index into this, or VALID.
BAD_ROW_REASONS = (
    "field_count",
    "puzzle_format",
    "solution_format",
    "rating_format",
    "clue_mismatch",
    "invalid_solution",
    "no_solution",
)
FIELD_COUNT, PUZZLE_FORMAT, SOLUTION_FORMAT, RATING_FORMAT, CLUE_MISMATCH, INVALID_SOLUTION, NO_SOLUTION = range(7)
VALID = len(BAD_ROW_REASONS)

HASH_BATCH_SIZE = 8192  # rows that fit in the CPU cache


def parse_grids(column: pa.ChunkedArray, empty_characters: str = "0") -> Grids:
    """Return the grids in `column`, text without nulls, where each of `empty_characters` is an empty cell."""
    cell_by_byte = np.full(256, 255, np.uint8)
    cell_by_byte[list(b"123456789")] = range(1, 10)
    cell_by_byte[list(empty_characters.encode())] = 0
    grids = np.empty((len(column), 81), np.uint8)
    start = 0
    for chunk in column.cast(pa.large_binary()).chunks:
        if len(chunk):
            _, offset_buffer, text_buffer = chunk.buffers()
            offsets = np.frombuffer(offset_buffer, np.int64)[chunk.offset :].copy()
            text = np.frombuffer(memoryview(text_buffer).toreadonly(), np.uint8)
            _decode_grids(text, offsets, cell_by_byte, grids[start : start + len(chunk)])
            start += len(chunk)
    return grids


def hash_grids(grids: Grids, prefix: bytes = b"") -> NDArray[np.uint8]:
    """Return the SHA-256 of `prefix` followed by the digits of each row of `grids`, with shape (n, 32)."""
    digests = bytearray()
    for start in range(0, len(grids), HASH_BATCH_SIZE):
        raise_if_cancelled()
        batch = grids[start : start + HASH_BATCH_SIZE]
        text = np.hstack([np.tile(np.frombuffer(prefix, np.uint8), (len(batch), 1)), batch + ord("0")])
        digests += b"".join([sha256(line).digest() for line in text.view(f"V{text.shape[1]}").ravel().tolist()])
    return np.frombuffer(digests, np.uint8).reshape(-1, 32)


def to_binary_array(rows: NDArray[np.uint8]) -> pa.Array:
    """Return each of `rows` as one fixed-size binary value, which Arrow can sort and hash."""
    return pa.Array.from_buffers(pa.binary(rows.shape[1]), len(rows), [None, pa.py_buffer(np.ascontiguousarray(rows))])


def encode_labels(values: pa.Array) -> Indices:
    """Return integers that are equal exactly where `values` are equal."""
    return np.asarray(pc.dictionary_encode(values).indices, np.int64)


def find_first_occurrences(keys: NDArray[Any]) -> Indices:
    """Return, for each of `keys`, the index of its first occurrence."""
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices[inverse]


def compute_validity_codes(puzzles: Grids, solutions: Grids) -> NDArray[np.uint8]:
    """Return `VALID`, or the first reason that it is bad, for each pair of `puzzles` and `solutions`."""
    codes = np.empty(len(puzzles), np.uint8)
    _validate_batch(puzzles, solutions, codes)
    return codes


def count_clues(puzzles: Grids) -> NDArray[np.uint8]:
    return np.asarray((puzzles != 0).view(np.uint8).sum(axis=1, dtype=np.uint8))


def normalize_digits(puzzles: Grids, solutions: Grids) -> Grids:
    """Return valid `puzzles` and `solutions` side by side, renamed so that each solution starts with 123456789."""
    pairs = np.hstack([puzzles, solutions])
    run_in_batches(_rename_digits, pairs)
    return pairs


@jit_kernel
def _decode_grids(text: NDArray[np.uint8], offsets: Indices, cell_by_byte: NDArray[np.uint8], grids: Grids) -> None:
    for row in range(len(grids)):
        line = text[offsets[row] : offsets[row + 1]]
        for cell in range(81):
            grids[row, cell] = cell_by_byte[line[cell]] if len(line) == 81 else 255


@jit_kernel
def _validate_batch(puzzles: Grids, solutions: Grids, codes: NDArray[np.uint8]) -> None:
    for row in range(len(puzzles)):
        has_bad_clue = has_bad_digit = has_mismatch = False
        for cell in range(81):
            clue, digit = puzzles[row, cell], solutions[row, cell]
            has_bad_clue |= clue > 9
            has_bad_digit |= (digit < 1) | (digit > 9)
            has_mismatch |= (clue != 0) & (clue != digit)
        if has_bad_clue:
            codes[row] = PUZZLE_FORMAT
        elif has_bad_digit:
            codes[row] = SOLUTION_FORMAT
        elif has_mismatch:
            codes[row] = CLUE_MISMATCH
        else:
            codes[row] = VALID if _is_valid_solution(solutions[row]) else INVALID_SOLUTION


@jit_kernel
def _is_valid_solution(solution: Grids) -> bool:
    common_digits = 0b1111111110
    for unit in range(9):
        box_start = unit // 3 * 27 + unit % 3 * 3
        row_digits = column_digits = box_digits = 0
        for index in range(9):
            row_digits |= 1 << solution[9 * unit + index]
            column_digits |= 1 << solution[9 * index + unit]
            box_digits |= 1 << solution[box_start + index // 3 * 9 + index % 3]
        common_digits &= row_digits & column_digits & box_digits
    return common_digits == 0b1111111110


@jit_kernel
def _rename_digits(pairs: Grids) -> None:
    digit_map = np.zeros(10, np.uint8)
    for row in range(len(pairs)):
        for index in range(9):
            digit_map[pairs[row, 81 + index]] = index + 1
        for cell in range(162):
            pairs[row, cell] = digit_map[pairs[row, cell]]
