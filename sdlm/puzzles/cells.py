"""Conversion of a column of grids, in any representation, to cells."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.sudoku import CELLS, Grids, obeys_rules
from sdlm.sudoku.text import parse_grids

from .columns import is_list

SEPARATORS = b" \t\r\n,;|[]()\"'"
SEPARATORS_TO_SPACES = bytes.maketrans(SEPARATORS, b" " * len(SEPARATORS))
CELL_TOKEN = r"[._]|-?[0-9]{1,4}(?:\.[0-9]*)?(?:[eE][+-][0-9]{1,2})?"
ONE_HOT_CLASS_COUNTS = (9, 10, 11)
INNER_LIST_LENGTHS = (1, 3, 27, CELLS, *ONE_HOT_CLASS_COUNTS)
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())

type Mask = NDArray[np.bool_]
type Numbers = NDArray[np.int16] | Grids  # of shape (n, 81)


class StoredGrids(NamedTuple):
    """A column's grids as the numbers that it stores, which need not be digits."""

    numbers: Numbers  # zeros unless `is_parsed`
    is_parsed: Mask  # the value is 81 whole numbers
    is_present: Mask  # the value is not null, blank or an empty list
    texts: pa.StringArray | None  # the stripped values, with "" for null, unless they are lists of numbers
    is_plain: bool  # the column is text, and each parsed value is 81 characters


def parse_stored_grids(column: pa.Array, role: str, file_name: str) -> StoredGrids:
    """Parse `column`, whose values are text, or flat or nested lists of numbers, digit strings or one-hot vectors."""
    if column.type in TEXT_TYPES:
        return parse_texts(column.cast(pa.string()))
    if is_list(column.type):
        leaves, offsets, is_regular = flatten_lists(column)
        is_present = pc.list_value_length(column).fill_null(0).to_numpy() > 0
        if leaves.type in TEXT_TYPES:
            texts = join_strings(leaves.cast(pa.string()), offsets, role, file_name)
            return parse_texts(texts)._replace(is_present=is_present, is_plain=False)
        if pa.types.is_integer(leaves.type) or pa.types.is_floating(leaves.type) or pa.types.is_boolean(leaves.type):
            values = pc.coalesce(leaves, pa.scalar(0).cast(leaves.type)) if leaves.null_count else leaves
            numbers, is_parsed = parse_numbers(values.to_numpy(zero_copy_only=False), np.diff(offsets), file_name)
            numbers[~is_regular] = 0
            return StoredGrids(numbers, is_parsed & is_regular, is_present, None, is_plain=False)
    if pa.types.is_nested(column.type):
        raise InputError(f"{file_name} stores its {role}s as {column.type}. Pass a dotted path as --{role}-column.")
    kind = "bytes" if "binary" in str(column.type) else "numbers"
    raise InputError(
        f"{file_name} stores its {role}s as {kind} ({column.type}). Store each as text or as a list of digits, or "
        f"name another column with --{role}-column."
    )


def parse_texts(texts: pa.StringArray) -> StoredGrids:
    """Parse `texts` as 81 characters, then as 81 characters between separators, then as 81 separated numbers."""
    texts = texts.fill_null("")
    if not pc.all(pc.equal(pc.binary_length(texts), CELLS)).as_py():
        texts = pc.utf8_trim_whitespace(texts)
    grids, is_parsed = parse_grids(texts)
    lengths, plain_count = pc.binary_length(texts).to_numpy(), is_parsed.sum()
    if (is_long := lengths > CELLS).any():
        grids[is_long], is_parsed[is_long] = parse_grids(remove_separators(texts.filter(is_long)))
    numbers: Numbers = grids
    if (is_remaining := (lengths >= 2 * CELLS - 1) & ~is_parsed).any():
        numbers = grids.astype(np.int16)
        numbers[is_remaining], is_parsed[is_remaining] = parse_separated_numbers(texts.filter(is_remaining))
    return StoredGrids(numbers, is_parsed, lengths > 0, texts, is_plain=bool(is_parsed.sum() == plain_count))


def get_characters(texts: pa.StringArray) -> tuple[bytes, NDArray[np.int32]]:
    """Return the concatenation of `texts`, and the offsets of the texts in it."""
    _, offset_buffer, character_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return character_buffer[int(offsets[0]) : int(offsets[-1])].to_pybytes(), offsets - offsets[0]


def remove_separators(texts: pa.StringArray) -> pa.Array:
    """Return `texts` without SEPARATORS. One pass over all their bytes is many times faster than a regex."""
    terminated_texts = pc.binary_join_element_wise(pc.replace_substring(texts, "\0", "?"), "\0", "")
    characters = get_characters(terminated_texts)[0].translate(None, SEPARATORS)
    return pc.split_pattern(pa.array([characters], pa.binary()), b"\0").flatten()[:-1].view(pa.string())


def parse_separated_numbers(texts: pa.StringArray) -> tuple[NDArray[np.int16], Mask]:
    characters, offsets = get_characters(texts)
    spaced_characters = pa.py_buffer(characters.translate(SEPARATORS_TO_SPACES))
    spaced_texts = pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), spaced_characters)
    token_lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(spaced_texts), max_splits=CELLS)
    has_all_cells = pc.list_value_length(token_lists).to_numpy() == CELLS
    tokens = token_lists.filter(has_all_cells).flatten().dictionary_encode()
    values = np.array([parse_token(token) for token in tokens.dictionary.to_pylist()])[tokens.indices.to_numpy()]
    return parse_numbers(values, CELLS * has_all_cells, "")


def parse_token(token: str) -> float:
    """Return the number in `token`: 0 for an empty cell, and NaN if it is not a number."""
    return 0 if token in (".", "_") else float(token) if re.fullmatch(CELL_TOKEN, token) else np.nan


def flatten_lists(column: pa.Array) -> tuple[pa.Array, NDArray[np.int64], Mask]:
    """Return the leaf values of `column`, each row's offset in them, and whether its inner lists can form a grid."""
    values, offsets, is_regular = column, np.arange(len(column) + 1), np.ones(len(column), np.bool_)
    while is_list(values.type):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        if values is not column and (is_irregular := ~np.isin(lengths, INNER_LIST_LENGTHS)).any():
            is_regular &= np.diff(np.append(0, is_irregular.cumsum())[offsets]) == 0
        values, offsets = values.flatten(), np.append(0, lengths.cumsum())[offsets]
    return values, offsets, is_regular


def join_strings(strings: pa.StringArray, offsets: NDArray[np.int64], role: str, file_name: str) -> pa.StringArray:
    """Return a text for each row from its `strings`, which are cells, lines of a grid, or one whole text."""
    lengths = pc.binary_length(strings).fill_null(0).to_numpy()
    if (is_long := lengths >= CELLS).any() and np.diff(np.append(0, is_long.cumsum())[offsets]).max() > 1:
        raise InputError(
            f"{file_name} has several {role}s in one row. Select one by its index, as in --{role}-column NAME.0."
        )
    if not lengths.all():
        strings = pc.if_else(lengths == 0, ".", strings)
    return pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), strings), "\n")


def parse_numbers(
    values: NDArray[np.generic], lengths: NDArray[np.int64], file_name: str
) -> tuple[NDArray[np.int16], Mask]:
    """Return the numbers of consecutive rows with `lengths` of `values`, and whether each row is a grid."""
    numbers, is_parsed = np.zeros((len(lengths), CELLS), np.int16), np.zeros(len(lengths), np.bool_)
    for class_count in (1, *ONE_HOT_CLASS_COUNTS):
        if not (has_length := lengths == CELLS * class_count).any():
            continue
        rows = (values if has_length.all() else values[np.repeat(has_length, lengths)]).reshape(has_length.sum(), -1)
        if class_count == 1:
            with np.errstate(invalid="ignore"):
                numbers[has_length] = integers = rows.astype(np.int16)
            is_parsed[has_length] = (integers == rows).all(axis=1)
        else:
            numbers[has_length], is_parsed[has_length] = decode_one_hot(rows.reshape(-1, CELLS, class_count), file_name)
    numbers[~is_parsed] = 0
    return numbers, is_parsed


def decode_one_hot(vectors: NDArray[np.generic], file_name: str) -> tuple[Grids, Mask]:
    """Return the index of each cell's 1, counted from 1 if there are nine classes. A cell of zeros is empty."""
    is_one, class_count = np.equal(vectors, 1), vectors.shape[2]
    flags, class_numbers = is_one.view(np.uint8), np.arange(class_count, dtype=np.uint8) + (class_count == 9)
    is_parsed = (is_one | np.equal(vectors, 0)).all(axis=(1, 2)) & (np.einsum("nck->nc", flags) <= 1).all(axis=1)
    numbers = np.einsum("nck,k->nc", flags, class_numbers) * is_parsed[:, None]
    if class_count == 9 and 2 * obeys_rules(numbers).sum() < len(numbers):
        channels = flags[is_parsed].reshape(-1, 9, CELLS)
        if 2 * obeys_rules(np.minimum(np.einsum("nkc,k->nc", channels, class_numbers), 9)).sum() > len(numbers):
            raise InputError(f"{file_name} has one-hot grids with the digit as their first axis. Make it the last.")
    return numbers, is_parsed


def convert_to_digits(stored: StoredGrids, digit_offset: int) -> tuple[Grids, Mask]:
    """Return the numbers of `stored` minus `digit_offset`, and whether they are all 0 to 9. Other grids are zeros."""
    if stored.numbers.dtype == np.uint8 and not digit_offset:
        return np.asarray(stored.numbers, np.uint8), stored.is_parsed
    digits = stored.numbers.astype(np.int16) - digit_offset
    is_valid = stored.is_parsed & (digits.view(np.uint16).max(axis=1) <= 9)
    return digits.astype(np.uint8) * is_valid[:, None], is_valid


def decode_grids(stored: StoredGrids, role: str, digit_offset: int, file_name: str) -> tuple[Grids, Mask]:
    """Return the puzzles or solutions in `stored`, and whether each is valid.

    Puzzles in digits often come with solutions in classes. So `digit_offset` applies only to a grid that then has the
    form of its `role`, which one in digits never has.
    """
    grids, is_valid = convert_to_digits(stored, 0)
    if digit_offset:
        shifted_grids, is_in_range = convert_to_digits(stored, digit_offset)
        is_full = shifted_grids.all(axis=1)
        is_shifted = is_in_range & (is_full if role == "solution" else ~is_full | obeys_rules(shifted_grids))
        grids, is_valid = np.where(is_shifted[:, None], shifted_grids, grids), is_valid | is_shifted
    if (
        not stored.is_plain
        and not (is_usable := is_valid & grids.all(axis=1) if role == "solution" else is_valid).all()
    ):
        check_number_range(stored.numbers[stored.is_parsed & ~is_usable], len(grids), role, file_name)
    return grids, is_valid


def check_number_range(rejected_numbers: Numbers, row_count: int, role: str, file_name: str) -> None:
    """Raise InputError if most of `row_count` grids were rejected, and their numbers are digits plus a constant."""
    if 2 * len(rejected_numbers) > row_count:
        low, high = int(rejected_numbers.min()), int(rejected_numbers.max())
        if high - low == (8 if role == "solution" else 9) and high >= 8:
            raise InputError(
                f"{file_name} has {role}s with the numbers {low} to {high}. Pass --first-digit {high - 8}."
            )
