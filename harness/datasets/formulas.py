"""The selector's datasets other than puzzles: DIMACS files, and states (CNF text) that are labeled with a variable."""

import hashlib
import re
from collections import Counter
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from sdlm import limits
from sdlm.errors import InputError
from sdlm.puzzles.discovery import list_files, may_hold_data, reject_unread_files
from sdlm.puzzles.tables import get_extension, read_tables
from sdlm.release import SPLITS, get_split_path
from sdlm.streams import open_stream

from ..api.task import InputKind
from ..sat.dimacs import parse_dimacs, read_formula
from .dataset import UNRATED, Dataset

DIMACS_EXTENSIONS = (".cnf", ".dimacs")
TEXT_COLUMN = "cnf"
LABEL_COLUMNS = ("variable", "label")
PARENT_COLUMN = "formula"
RECORD_EXTENSIONS = (".jsonl", ".json", ".ndjson", ".parquet", ".arrow")
DELIMITERS = {".csv": ",", ".tsv": "\t"}


def try_load_formulas(path: Path, split: str) -> Dataset | None:
    """Return the DIMACS files or labeled states at `path`, or None if it has neither."""
    exclusions: Counter[str] = Counter()
    input_kind: InputKind
    if path.is_file() and has_state_column(path):
        input_kind, table, source = "state", read_states(path, exclusions), f"the labeled states in {path.name}"
    elif not any((path / get_split_path(name)).exists() for name in SPLITS) and list_formula_files(path):
        input_kind, table, source = "formula", read_formulas(path), f"the DIMACS formulas in {path.resolve().name}"
    else:
        return None
    content = table.select([name for name in ("digest", "label") if name in table.column_names]).to_pydict()
    content_hash = hashlib.sha256(repr(content).encode()).hexdigest()
    table = table.append_column("subrange", table["bucket"]).append_column("rating", pa.repeat(0.0, len(table)))
    table = table.append_column("distribution", pa.repeat(UNRATED, len(table)))
    validation_hash = content_hash if split == "validation" else None
    return Dataset(split, source, input_kind, content_hash, table, table, dict(exclusions), validation_hash)


def list_formula_files(path: Path) -> list[Path]:
    paths = sorted(path / name for name in list_files(path)) if path.is_dir() else [path]
    return [file for file in paths if get_extension(file) in DIMACS_EXTENSIONS and file.is_file()]


def read_formulas(path: Path) -> pa.Table:
    """Return the columns digest, name, formula and bucket, which is a file's top subdirectory under `path`."""
    other_names = [name for name in list_files(path) if get_extension(Path(name)) not in DIMACS_EXTENSIONS]
    reject_unread_files(path, (name for name in other_names if may_hold_data(path / name)), "DIMACS")
    rows = []
    for file in list_formula_files(path):
        formula, name = read_formula(file), file.relative_to(path if path.is_dir() else path.parent)
        bucket = name.parts[0] if name.parent.name else "formulas"
        digest, text = formula.compute_digest(), formula.format_dimacs()
        rows.append({"digest": digest, "name": name.as_posix(), "formula": text, "bucket": bucket})
    return pa.Table.from_pylist(rows)


def has_state_column(path: Path) -> bool:
    if get_extension(path) in DELIMITERS:
        with open_stream(path, str(path)) as stream:
            return TEXT_COLUMN.encode() in re.findall(rb"\w+", stream.read(4096).partition(b"\n")[0])
    tables = read_tables(path, str(path)) if get_extension(path) in RECORD_EXTENSIONS else iter(())
    return TEXT_COLUMN in next(tables, pa.table({})).column_names


def read_states(path: Path, exclusions: Counter[str]) -> pa.Table:
    """Return the columns digest, state, label, family (the formula that a state is from) and bucket.

    Skipped rows are counted in `exclusions`. A header's counts are not checked, since they may be those of the root.
    """
    rows = []
    for row_number, row in enumerate(read_state_rows(path), 1):
        location, text = f"{path}, row {row_number}", row.get(TEXT_COLUMN)
        label = next((str(row[name]).strip() for name in LABEL_COLUMNS if name in row), "")
        if not isinstance(text, str) or not re.fullmatch("-?[0-9]{1,10}", label):
            raise InputError(
                f"{location} needs DIMACS text in the column {TEXT_COLUMN!r}, and an integer in {LABEL_COLUMNS[0]!r}."
            )
        formula, variable = parse_dimacs(text, location)[0], abs(int(label))
        if variable in formula.list_variables().tolist():
            digest, parent = formula.compute_digest(), row.get(PARENT_COLUMN)
            family = digest if parent is None else hashlib.sha256(str(parent).encode()).hexdigest()
            rows.append({"digest": digest, "state": text, "label": variable, "family": family, "bucket": "states"})
        else:
            exclusions["label_not_in_formula"] += 1
    if not rows:
        raise InputError(f"{path} has no state whose label is one of its variables. Use another file.")
    return pa.Table.from_pylist(rows)


def read_state_rows(path: Path) -> list[dict[str, object]]:
    if get_extension(path) not in DELIMITERS:
        return [row for table in read_tables(path, str(path)) for row in table.to_pylist()]
    parse_options = csv.ParseOptions(delimiter=DELIMITERS[get_extension(path)], newlines_in_values=True)
    with open_stream(path, str(path)) as stream:
        content = pa.BufferReader(b"".join(stream.iter_chunks()))
        read_options = csv.ReadOptions(use_threads=False, block_size=limits.LINE.maximum)
        try:
            table = csv.read_csv(content, read_options, parse_options)
        except pa.ArrowInvalid as error:
            raise ValueError(f"{str(error)[:200]}. Put each formula in quotes") from error
        return list(table.to_pylist())
