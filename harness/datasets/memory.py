"""From arrays, tensors, records, tables and data frames in memory to an Arrow table."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.puzzles.arrays import convert_to_arrow

CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)


def convert_to_table(value: Any, column_name: str) -> pa.Table:
    """Return `value` as a table. An array or list that has no column names becomes the column `column_name`."""
    if hasattr(value, "items"):  # a mapping, or a pandas frame, whose own conversion fails on cells that are 9x9 arrays
        return convert_columns(dict(value.items()) if getattr(value, "ndim", 2) == 2 else {column_name: value})
    if hasattr(value, "__arrow_c_stream__") and not isinstance(value, pa.ChunkedArray):
        return pa.table(value)
    if isinstance(value, np.ndarray) and value.dtype.names:
        return convert_columns({name: value[name] for name in value.dtype.names})
    if not isinstance(value, Iterable):
        raise InputError(f"Expected a path, an array, a table or a data frame, not a {type(value).__name__}.")
    rows: Any = value if hasattr(value, "__array__") else list(value)
    if isinstance(rows, list) and rows and all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        return convert_columns({name: [row.get(name) for row in rows] for name in names})
    return convert_columns({column_name: rows})


def convert_columns(values_by_name: dict[Any, Any]) -> pa.Table:
    """Return a table. A column that Arrow cannot hold may be unrelated, so it is omitted with a notice."""
    columns = {}
    for name, values in values_by_name.items():
        try:
            columns[str(name)] = convert_column(values)
        except CONVERSION_ERRORS as error:
            print_notice(f"The column {name!r} was not read: {str(error)[:200]}")
    if len(set(map(len, columns.values()))) > 1:
        lengths = ", ".join(f"{name} has {len(column):,}" for name, column in columns.items())
        raise InputError(f"The columns must have the same number of rows, but {lengths}.")
    return pa.table(columns)


def convert_column(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping):
        raise TypeError(f"it is one {type(values).__name__}, and not a sequence of rows")
    if hasattr(values, "detach"):  # a torch tensor; NumPy has no bfloat16
        values = (values.float() if values.is_floating_point() else values).numpy(force=True)
    if hasattr(values, "__array__") and (array := np.asarray(values)).dtype.kind in "biufSU" and array.size:
        has_digits = array.ndim > 2 and array.dtype.kind in "iuf" and array.max() > 1  # and so is not one-hot
        return convert_to_arrow(array.reshape(len(array), -1) if has_digits else array)
    return pa.array(list(map(convert_to_builtin, values)), from_pandas=True)


def convert_to_builtin(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    is_nested = isinstance(value, list | tuple) and value and not isinstance(value[0], int | float | str)
    return list(map(convert_to_builtin, value)) if is_nested else value
