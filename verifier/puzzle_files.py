"""Readers of every source file format. They return columns of trimmed text, in which a missing value is blank."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from xopen import xopen

from . import limits
from .documents import parse_json
from .parquet import BoundedParquetReader
from .threads import raise_if_cancelled

FIELD_ALIASES = {
    "puzzle": ("puzzle", "quizzes", "question"),
    "solution": ("solution", "solutions", "answer"),
    "rating": ("official_rating", "rating"),
    "rating_type": ("rating_type",),
    "split": ("split",),
    "source": ("source",),
}
OVERRIDDEN_BY = {"solutions": "solution", "answer": "solution", "rating": "official_rating"}
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
BLOCK_SIZE = 2**21  # bytes or characters per read
MAX_PREAMBLE_LINES = 100  # searched for a header or the first puzzle
SEPARATOR_PATTERN = r'[\s,;|:"]+'
CELL_RUN_PATTERN = re.compile(r"[0-9._]{40}")
PUZZLE_FIELD_PATTERN = re.compile(r"[0-9._xX*?-]{40,}")  # matches malformed puzzles too
SOLUTION_PATTERN = re.compile("[1-9]{81}")

Columns = dict[str, Any]  # by field; "ragged" marks the records whose field count differs from the header's


def read_puzzle_file(path: Path) -> pa.Table:
    """Return all of `read_blocks(path)` as one table."""
    return pa.concat_tables(read_blocks(path))


def read_blocks(path: Path) -> Iterator[pa.Table]:
    """Yield the rows of `path`, bad ones included, in one or more tables of each field and `ragged`."""
    read_columns = _select_reader(path)
    _enforce_size_limits(path, is_text=read_columns is not _read_parquet)
    for columns in chain([{}], read_columns(path)):
        table = pa.table(columns)
        blanks = pa.repeat("", len(table))
        fields = {field: _to_trimmed_text(table[field]) if field in columns else blanks for field in FIELD_ALIASES}
        is_ragged = table["ragged"].cast(pa.bool_()) if "ragged" in columns else pa.repeat(False, len(table))
        yield pa.table(fields | {"ragged": is_ragged})


def _select_reader(path: Path) -> Callable[[Path], Iterator[Columns]]:
    """Return the reader for the suffix of `path` or, if that is not decisive, for its first bytes."""
    with xopen(path, "rb", threads=0) as file:
        head = file.read(BLOCK_SIZE).removeprefix(codecs.BOM_UTF8)
    detected = _read_parquet if head[:4] == b"PAR1" else _read_jsonl if re.match(rb'\s*\{\s*"', head) else _read_text
    suffixes = [suffix for suffix in path.suffixes if suffix.lower() not in COMPRESSION_SUFFIXES] or [""]
    return {".parquet": _read_parquet, ".jsonl": _read_jsonl}.get(suffixes[-1].lower(), detected)


def _enforce_size_limits(path: Path, *, is_text: bool) -> None:
    """Reject a decompression bomb or, if `is_text`, an overlong line, in a streaming pass before `path` is parsed."""
    expansion_limit, total_bytes, line_bytes = limits.compute_expansion_limit(path.stat().st_size), 0, 0
    with xopen(path, "rb", threads=0) as file:
        while block := file.read(BLOCK_SIZE):
            raise_if_cancelled()
            expansion_limit.enforce_on(total_bytes := total_bytes + len(block))
            if is_text:
                line_ends = [index for byte in b"\r\n" for index in (block.find(byte), block.rfind(byte)) if index >= 0]
                limits.MAX_LINE_BYTES.enforce_on(line_bytes := line_bytes + min(line_ends, default=len(block)))
                line_bytes = len(block) - max(line_ends) - 1 if line_ends else line_bytes


def _open_text(path: Path) -> TextIO:
    return io.TextIOWrapper(xopen(path, "rb", threads=0), encoding="utf-8-sig")


def _read_line_blocks(file: TextIO) -> Iterator[list[str]]:
    while lines := file.readlines(BLOCK_SIZE):
        raise_if_cancelled()
        yield lines


def _to_trimmed_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def _find_field_indices(header: list[str]) -> dict[str, int]:
    """Return the index in `header` of each field that it has."""
    limits.MAX_COLUMNS.enforce_on(len(header))
    names = [name.strip().lower() for name in header]
    field_indices = {}
    for field, aliases in FIELD_ALIASES.items():
        indices = [
            index for index, name in enumerate(names) if name in aliases and OVERRIDDEN_BY.get(name) not in names
        ]
        if len(indices) > 1:
            raise ValueError(f"it has two {field} columns")
        if indices:
            field_indices[field] = indices[0]
    if "puzzle" not in field_indices:
        raise ValueError("it has no puzzle column")
    return field_indices


def _format_value(value: object) -> str:
    """Return `value` as a text file would store it."""
    if isinstance(value, float):
        return "" if np.isnan(value) else np.format_float_positional(value, trim="-")
    return "" if value is None else str(value)


def _read_parquet(path: Path) -> Iterator[Columns]:
    with xopen(path, "rb", threads=0) as stream:
        reader = BoundedParquetReader(pa.BufferReader(stream.read()), path.stat().st_size)
    names = {field: reader.schema.names[index] for field, index in _find_field_indices(reader.schema.names).items()}
    for batch in reader.read_batches(list(names.values())):
        columns = {field: batch[name] for field, name in names.items()}
        yield {
            field: list(map(_format_value, column.to_pylist())) if pa.types.is_floating(column.type) else column
            for field, column in columns.items()
        }


def _read_jsonl(path: Path) -> Iterator[Columns]:
    keys = _collect_jsonl_keys(path)
    names = {field: keys[index] for field, index in _find_field_indices(keys).items()}
    with _open_text(path) as file:
        for lines in _read_line_blocks(file):
            records = [parse_json(line) for line in lines if line.strip()]
            yield {field: [_format_value(record.get(name)) for record in records] for field, name in names.items()}


def _collect_jsonl_keys(path: Path) -> list[str]:
    """Return the keys of all records in `path`. This is a separate pass, since a late key can override an early one."""
    keys: set[str] = set()
    short_line_count = 0
    with _open_text(path) as file:
        for line in filter(str.strip, chain.from_iterable(_read_line_blocks(file))):
            if not isinstance(record := parse_json(line), dict):
                raise ValueError(f"{line.strip():.40} is not a JSON object")
            keys.update(record)
            limits.MAX_COLUMNS.enforce_on(len(keys))
            if len(line) < 81:
                limits.MAX_BAD_ROWS.enforce_on(short_line_count := short_line_count + 1)
    return list(keys)


def _read_text(path: Path) -> Iterator[Columns]:
    """Yield the columns of `path`: a delimited table, one puzzle per line, or grids of nine lines."""
    # This limit is process-wide, so it is never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES.maximum))
    has_puzzle_lines = False
    with _open_text(path) as file:
        for line in filter(_has_content, islice(file, MAX_PREAMBLE_LINES)):
            has_puzzle_lines |= _is_puzzle_line(line)
            if any(re.fullmatch("[0-9._]{81}", field) for field in re.split(SEPARATOR_PATTERN, line)):
                break
            for delimiter in ",;\t|":
                header = _parse_record([line], delimiter)
                if any(name.strip().lower() in FIELD_ALIASES["puzzle"] for name in header):
                    yield from _read_delimited(file, header, delimiter)
                    return
    with _open_text(path) as file:
        blocks = (filter(_has_content, lines) for lines in _read_line_blocks(file))
        yield from _parse_puzzle_lines(blocks) if has_puzzle_lines else _parse_nine_line_grids(blocks)


def _is_puzzle_line(line: str) -> bool:
    is_horizontal_rule = set(line) <= set(" ._\n") and 81 not in map(len, line.split())
    return bool(CELL_RUN_PATTERN.search(line)) and not is_horizontal_rule


def _has_content(line: str) -> bool:
    return not line.lstrip().startswith("#") and bool(line.strip(' \t\n,;|"'))


def _parse_record(lines: Iterable[str], delimiter: str) -> list[str]:
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _read_delimited(file: TextIO, header: list[str], delimiter: str) -> Iterator[Columns]:
    field_indices = _find_field_indices(header)
    while block := file.read(BLOCK_SIZE) + file.readline():
        if columns := _parse_with_arrow(block, len(header), field_indices, delimiter):
            yield columns
            continue
        # Only a record's first line can be a comment. The CSV reader consumes any further lines, even beyond the block.
        lines = io.StringIO(block)
        columns = {field: [] for field in (*field_indices, "ragged")}
        for line in filter(_has_content, lines):
            record = _parse_record(chain([line], lines, file), delimiter)
            is_ragged = len(record) != len(header)
            columns["ragged"].append(is_ragged)
            for field, index in field_indices.items():
                columns[field].append("" if is_ragged else record[index])
        yield columns


def _parse_with_arrow(block: str, column_count: int, field_indices: dict[str, int], delimiter: str) -> Columns | None:
    """Return the columns of `block`, or None if it needs the `csv` module.

    Arrow is ten times as fast, but can neither skip a comment nor keep the index of a ragged record.
    """
    if block.startswith("\ufeff") or ('"' in block and ' "' in block):  # Arrow would drop the BOM and keep the quotes
        return None
    names, data = [str(index) for index in range(column_count)], block.encode()
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        is_comment = pc.starts_with(pc.ascii_ltrim_whitespace(table.column(0)), "#")
        has_short_puzzle = pc.less(pc.binary_length(table.column(field_indices["puzzle"])), 81)
        has_open_quote = pc.ends_with(table.column(column_count - 1), "\n")
        if not pc.any(pc.or_(pc.or_(is_comment, has_short_puzzle), has_open_quote)).as_py():
            return {field: table.column(index) for field, index in field_indices.items()}
    return None


def _parse_puzzle_lines(blocks: Iterable[Iterable[str]]) -> Iterator[Columns]:
    is_past_preamble = False
    for lines in blocks:
        puzzles, solutions = [], []
        for line in lines if is_past_preamble else dropwhile(lambda line: not _is_puzzle_line(line), lines):
            is_past_preamble = True
            fields = iter(re.split(SEPARATOR_PATTERN, line))
            puzzles.append(next(filter(PUZZLE_FIELD_PATTERN.fullmatch, fields), ""))
            solutions.append(next(filter(SOLUTION_PATTERN.fullmatch, fields), ""))
        yield {"puzzle": puzzles, "solution": solutions}


def _parse_nine_line_grids(blocks: Iterable[Iterable[str]]) -> Iterator[Columns]:
    grid = ""
    for lines in blocks:
        puzzles = []
        for line in lines:
            cells = re.sub(r"[\s,;|+=!*-]", "", line)
            if re.fullmatch("[0-9._]{9}", cells):
                grid += cells
            elif re.fullmatch("[0-9._]+", cells) or (cells and grid):
                raise ValueError(f"{line.strip():.40} is not a line of a grid")
            if len(grid) == 81:
                puzzles.append(grid)
                grid = ""
        yield {"puzzle": puzzles}
    if grid:
        raise ValueError("its last grid has fewer than nine lines")
