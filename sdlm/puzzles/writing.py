"""Writing of a stream of tables in the formats that `read_tables` reads."""

import csv
import hashlib
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv as arrow_csv
from xopen import xopen

from sdlm.atomic import check_output_path, write_file_atomically
from sdlm.errors import InputError

from .json_lines import replace_nan_with_null
from .tables import get_extension
from .text import LINE_COLUMNS

TABLE_FORMATS = (".csv", ".tsv", ".jsonl", ".parquet")
LINE_FORMATS = (".txt", ".sdm")


def check_output(output: Path, formats: tuple[str, ...], inputs: Iterable[Path], overwrite: bool) -> None:
    """Raise InputError unless `output` has one of `formats` and is safe to write. Call it before starting any work."""
    if get_extension(output) not in formats or output.suffix.lower() == ".lzma":
        raise InputError(f"{output} names no format that can be written. End --output in {', '.join(formats)}.")
    check_output_path(output)
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is also an input. Name another --output.")
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists. Name another --output, or pass --overwrite.")


def write_tables(tables: Iterable[pa.Table], schema: pa.Schema, output: Path) -> None:
    """Write `tables` atomically to `output`, whose extensions select the format and the compression."""
    extension = get_extension(output)
    with write_file_atomically(output) as temporary_path, xopen(temporary_path, "wb", threads=0) as file:
        if extension == ".parquet":
            with pq.ParquetWriter(file, schema, compression="zstd") as writer:
                for table in tables:
                    writer.write_table(table)
        elif extension == ".jsonl":
            for table in tables:
                lines = "".join(json.dumps(row, default=str) + "\n" for row in table.to_pylist())
                file.write(replace_nan_with_null(lines.encode()))
        elif extension in LINE_FORMATS and schema.names in (LINE_COLUMNS, ["puzzle"]) and schema[0].type == pa.string():
            for table in tables:
                file.write("".join(line + "\n" for line in table.columns[-1].to_pylist()).encode())
        else:
            write_csv(tables, schema, file, "\t" if extension == ".tsv" else ",")


def write_csv(tables: Iterable[pa.Table], schema: pa.Schema, file: BinaryIO, separator: str = ",") -> None:
    for field in schema:
        if pa.types.is_nested(field.type):
            raise InputError(f"The column {field.name} holds {field.type}. End --output in .parquet or .jsonl.")
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(schema.names)
    for index, table in enumerate(tables):
        if index == 0:  # written with the first table, so that an unreadable input prints nothing
            file.write(header.getvalue().encode())
        try:
            file.write(format_csv_records(table, separator, quoting="none"))
        except pa.ArrowInvalid:  # Arrow quotes either every string or none
            file.write(format_csv_records(table, separator, quoting="needed"))


def format_csv_records(table: pa.Table, separator: str, quoting: str) -> memoryview:
    sink = pa.BufferOutputStream()
    options = arrow_csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
    for batch in filter(len, table.to_batches()):  # for an empty batch Arrow writes stray bytes
        arrow_csv.write_csv(batch, sink, options)
    return memoryview(sink.getvalue())


def compute_content_hash(rows: pa.Table) -> str:
    """Return the SHA-256 of the `"{puzzle},{solution}\\n"` lines of `rows`."""
    digest, pairs = hashlib.sha256(), rows.select(["puzzle", "solution"])
    for start in range(0, len(pairs), 8192):
        digest.update(format_csv_records(pairs.slice(start, 8192), ",", quoting="none"))
    return digest.hexdigest()
