"""Lookup of the columns that sdlm reads, by their standard names or by a dotted path."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.read_options import DEFAULT_OPTIONS, ReadOptions

# The accepted column names for each role. A group of names is used only if no earlier group matches.
COLUMN_ALIASES: dict[str, list[tuple[str, ...]]] = {
    "puzzle": [("puzzle", "quizzes", "question")],
    "solution": [("solution",), ("solutions", "answer")],
    "rating": [("official_rating",), ("rating",)],
    "rating_type": [("rating_type",)],
    "split": [("split",)],
    "release_split": [("release_split",)],
    "source": [("source",)],
    "prediction": [("prediction", "predict", "predicted", "board")],
    "label": [("label",)],
}
PUZZLE_COLUMNS = COLUMN_ALIASES["puzzle"][0]
MAX_LISTED_COLUMNS = 30


class Labels(NamedTuple):
    """A dictionary-encoded column: row `i` has the value `names[codes[i]]`, stripped, and empty if missing."""

    codes: NDArray[np.int32]
    names: list[str]


def list_header_names(options: ReadOptions, roles: tuple[str, ...]) -> list[str]:
    """Return the lowercase names that identify a header: those in `options`, then the standard names of `roles`."""
    standard_names = [name for role in roles for names in COLUMN_ALIASES[role] for name in names]
    return [*(name.lower() for name in options.columns_by_role.values()), *standard_names]


def resolve_options(table: pa.Table, options: ReadOptions, file_name: str) -> ReadOptions:
    """Return the options for the file that starts with `table`. Shared options lose the columns that it lacks."""
    if not options.is_shared:
        return options
    named_columns = options.columns_by_role
    columns = {role: path for role, path in named_columns.items() if select_path(table, path) is not None}
    if missing_paths := [repr(path) for role, path in named_columns.items() if role not in columns]:
        print_notice(f"{file_name} has no column {' or '.join(missing_paths)}, so the standard names apply to it.")
    return replace(
        options, puzzle_column=columns.get("puzzle"), solution_column=columns.get("solution"), is_shared=False
    )


def find_standard_name(table: pa.Table, role: str, file_name: str, other_names: tuple[str, ...] = ()) -> str | None:
    """Return the name of the top-level column that has a standard name of `role`, and is not one of `other_names`."""
    for names in COLUMN_ALIASES[role]:
        matches = [name for name in table.column_names if name.strip().lower() in names and name not in other_names]
        if len(matches) > 1:
            has_option = role in ("puzzle", "solution", "prediction") and len(set(matches)) > 1
            remedy = f"Name one with --{role}-column" if has_option else "Rename or remove one"
            duplicates = " and ".join(map(repr, matches))
            raise InputError(f"{file_name} has more than one {role} column: {duplicates}. {remedy}.")
        if matches:
            return str(matches[0])
    return None


def find_path(table: pa.Table, role: str, file_name: str, options: ReadOptions) -> str | None:
    """Return the column for `role`: the one in `options`, a standard one, or the only nested field named puzzle."""
    named_columns = options.columns_by_role
    if path := named_columns.get(role) or find_standard_name(table, role, file_name, tuple(named_columns.values())):
        return path
    nested_paths = [path for path in list_paths(table.schema) if path.endswith(".puzzle")] if role == "puzzle" else []
    return nested_paths[0] if len(nested_paths) == 1 else None


def find_column(table: pa.Table, role: str, file_name: str, options: ReadOptions = DEFAULT_OPTIONS) -> pa.Array:
    """Return the column for `role`. It is all nulls if it is missing, unless it is required or named in `options`."""
    path = find_path(table, role, file_name, options)
    if path and (column := select_path(table, path)) is not None:
        return column
    if path or role in ("puzzle", "prediction"):
        expected = repr(path) if path else " or ".join(COLUMN_ALIASES[role][0])
        raise InputError(
            f"{file_name} has no column named {expected}. {describe_columns(table)}. Name one with --{role}-column."
        )
    return pa.nulls(len(table), pa.string())


def select_path(table: pa.Table, path: str) -> pa.Array | None:
    """Return the column named `path`, or follow its dots through the fields of structs and the indices of lists."""
    parts = path.split(".")
    for length in range(len(parts), 0, -1):  # a column's name may contain dots
        if (index := find_name_index(table.column_names, ".".join(parts[:length]))) is not None:
            column = decode_column(table.column(index).combine_chunks())
            for part in parts[length:]:
                if (column := select_child(column, part)) is None:
                    break
            return column
    return None


def find_name_index(names: list[str], name: str) -> int | None:
    if name in names:
        return names.index(name)
    return next((index for index, other in enumerate(names) if other.strip().lower() == name.lower()), None)


def select_child(column: pa.Array, key: str) -> pa.Array | None:
    """Return the field `key` of each struct, or the item `key` of each list, which is null if the list is too short."""
    if pa.types.is_struct(column.type):
        index = find_name_index([field.name for field in column.type], key)
        return None if index is None else decode_column(pc.struct_field(column, [index]))
    if not is_list(column.type) or not re.fullmatch("-?[0-9]{1,9}", key):
        return None
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    indices = int(key) + lengths * (int(key) < 0)
    is_missing = (indices < 0) | (indices >= lengths)
    return column.flatten().take(pa.array(lengths.cumsum() - lengths + indices, mask=is_missing))


def is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def decode_column(column: pa.Array) -> pa.Array:
    """Return the plain values of a dictionary-encoded `column`, or of an extension type such as a tensor."""
    if isinstance(column, pa.ExtensionArray):
        return column.storage
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def list_paths(fields: pa.Schema | pa.StructType, prefix: str = "") -> Iterator[str]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from list_paths(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def describe_columns(table: pa.Table) -> str:
    paths = list(list_paths(table.schema))
    listing = ", ".join(repr(path[:60]) for path in paths[:MAX_LISTED_COLUMNS]) or "none"
    return f"Its columns are {listing}" + (" and more" if len(paths) > MAX_LISTED_COLUMNS else "")


def find_labels(table: pa.Table, role: str, file_name: str) -> Labels:
    column = find_column(table, role, file_name)
    if pa.types.is_nested(column.type):
        raise InputError(f"{file_name} has {column.type} in its {role} column, not scalar values. Rename that column.")
    values = column if pa.types.is_floating(column.type) else column.cast(pa.string())
    encoded = values.dictionary_encode(null_encoding="encode")
    return Labels(encoded.indices.to_numpy(), [format_label(value) for value in encoded.dictionary.to_pylist()])


def format_label(value: str | float | None) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else np.format_float_positional(value, trim="-")
    return (value or "").strip()
