"""The rows of all readable splits as one table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .directory import ReleaseDirectory
from .errors import InvalidFileError, NotCheckedError, wrap_read_errors
from .grids import VALID, Grids, Indices, Mask, compute_validity_codes, parse_grids
from .parquet import BoundedParquetReader
from .protocol import SPLIT_SIDES
from .report import MAX_EXAMPLES, Fault

PUBLIC_COLUMNS = {
    "example_id": pa.string(),
    "puzzle_id": pa.string(),
    "digit_normalized_id": pa.string(),
    "puzzle": pa.string(),
    "solution": pa.string(),
    "difficulty_bucket": pa.string(),
    "difficulty_subbucket": pa.string(),
    "official_rating": pa.float64(),
    "clues": pa.int32(),
    "source_collection": pa.string(),
    "release_split": pa.string(),
    "source_file": pa.string(),
    "source_row_index": pa.int64(),
}
COLUMNS = PUBLIC_COLUMNS | {
    "canonical_id": pa.string(),
    "solution_class_id": pa.string(),
    "rating": pa.int32(),
    "mean_rating": pa.float64(),
}


@dataclass(frozen=True)
class ReleaseRows:
    table: pa.Table  # nulls are replaced by "", -1 or NaN, and reported in `schema_faults`
    split_slices: dict[str, slice]
    unreadable_paths: list[str]
    schema_faults: list[Fault]
    puzzles: Grids
    solutions: Grids
    validity_codes: NDArray[np.uint8]

    @property
    def is_valid(self) -> Mask:
        return np.asarray(self.validity_codes == VALID)

    def get_column(self, column: str) -> NDArray[Any]:
        return np.asarray(self.table[column])

    def differs_from(self, column: str, expected: Any) -> Mask:
        """Return whether each value of `column` differs from `expected`, a scalar or an array."""
        return np.asarray(pc.not_equal(self.table[column], expected), np.bool_)

    def factorize_column(self, column: str) -> tuple[list[Any], Indices]:
        """Return the distinct values of `column`, and each row's index into them."""
        values = pc.unique(self.table[column])
        return values.to_pylist(), np.asarray(pc.index_in(self.table[column], values), np.int64)

    def is_in_splits(self, *splits: str) -> Mask:
        mask = np.zeros(len(self.table), np.bool_)
        for split in splits:
            mask[self.split_slices.get(split, slice(0))] = True
        return mask

    def is_on_side(self, side: str) -> Mask:
        return self.is_in_splits(*(split for split in SPLIT_SIDES if SPLIT_SIDES[split] == side))

    def format_location(self, row: int) -> str:
        return next(f"{split} row {row - span.start}" for split, span in self.split_slices.items() if row < span.stop)

    def make_faults(self, problem: str, mask: Mask, describe_row: Callable[[int], str] | None = None) -> list[Fault]:
        """Return one fault for the rows in `mask`, or an empty list. `describe_row` adds detail to each example."""
        rows: Indices = np.flatnonzero(mask)
        examples = tuple(
            f"{self.format_location(row)}: {self.table['puzzle'][row].as_py():.90}"
            + (f" ({describe_row(row)})" if describe_row else "")
            for row in rows[:MAX_EXAMPLES].tolist()
        )
        return [Fault(problem, len(rows), examples)] if examples else []

    def require_all_readable(self) -> None:
        """Raise `NotCheckedError` if a split is unreadable, so that a check of only some rows cannot pass."""
        if self.unreadable_paths:
            raise NotCheckedError(f"{', '.join(self.unreadable_paths)} could not be read")

    def require_all_valid(self) -> None:
        """Raise `NotCheckedError` if a split is unreadable or a row is invalid."""
        self.require_all_readable()
        if not self.is_valid.all():
            raise NotCheckedError("some rows are not valid")

    def require_columns(self, *columns: str) -> None:
        if missing := [column for column in columns if column not in self.table.column_names]:
            raise NotCheckedError(f"the release has no {missing[0]} column")


def read_rows(directory: ReleaseDirectory, split_paths: dict[str, str], *, is_native: bool) -> ReleaseRows:
    """Return the rows in `split_paths`. Unless `is_native`, only `PUBLIC_COLUMNS` are required, of castable types."""
    tables, split_slices, unreadable_paths, faults = [], {}, [], []
    for split, path in split_paths.items():
        try:
            schema, table = _read_split(directory, path, COLUMNS if is_native else PUBLIC_COLUMNS)
            faults += _find_schema_faults(schema, table, path, is_native=is_native)
            tables.append(_cast_columns(table, path))
        except InvalidFileError as error:
            faults.append(Fault(str(error)))
            unreadable_paths.append(path)
        else:
            stop = sum(map(len, tables))
            split_slices[split] = slice(stop - len(table), stop)
    shared = {name: dtype for name, dtype in COLUMNS.items() if all(name in table.column_names for table in tables)}
    table = pa.concat_tables([pa.schema(shared).empty_table(), *(table.select(list(shared)) for table in tables)])
    puzzles, solutions = parse_grids(table["puzzle"]), parse_grids(table["solution"])
    validity_codes = compute_validity_codes(puzzles, solutions)
    return ReleaseRows(table, split_slices, unreadable_paths, faults, puzzles, solutions, validity_codes)


def _read_split(directory: ReleaseDirectory, name: str, required: dict[str, pa.DataType]) -> tuple[pa.Schema, pa.Table]:
    """Return the schema of the file `name`, which must have the `required` columns, and those in `COLUMNS`."""
    with directory.access_file(name) as path, pa.OSFile(str(path)) as source:
        reader = BoundedParquetReader(source, source.size())
        if missing := [column for column in required if column not in reader.schema.names]:
            raise InvalidFileError(f"{name} lacks the columns {', '.join(missing)}")
        known = [column for column in COLUMNS if column in reader.schema.names]
        batches = list(reader.read_batches(known))
        return reader.schema, pa.Table.from_batches(batches) if batches else reader.schema.empty_table().select(known)


def _find_schema_faults(schema: pa.Schema, table: pa.Table, path: str, *, is_native: bool) -> list[Fault]:
    problems = []
    for name, dtype in zip(schema.names, schema.types, strict=True):
        if name not in COLUMNS:
            problems += [f"has the unknown column {name}"] if is_native else []
        elif is_native and dtype != COLUMNS[name]:
            problems.append(f"has {name} as {dtype}, not {COLUMNS[name]}")
        elif table[name].null_count and name != "official_rating":
            problems.append(f"has {table[name].null_count:,} nulls in {name}")
    return [Fault(f"{path} {problem}") for problem in problems]


def _cast_columns(table: pa.Table, path: str) -> pa.Table:
    """Return `table`, read from `path`, with the format's types and without nulls."""
    columns = {}
    for name in table.column_names:
        fill_value = {pa.string(): "", pa.float64(): np.nan}.get(COLUMNS[name], -1)
        with wrap_read_errors(f"{name} in {path}"):
            columns[name] = table[name].cast(COLUMNS[name]).fill_null(fill_value)
    return pa.table(columns)
