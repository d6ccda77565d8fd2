"""Source files of every format, as columns of trimmed text. A blank stands for whatever a row lacks."""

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
from .parquet import Parquet
from .threads import checkpoint

FIELDS = {
    "puzzle": ("puzzle", "quizzes", "question"),
    "solution": ("solution", "solutions", "answer"),
    "rating": ("official_rating", "rating"),
    "rating_type": ("rating_type",),
    "split": ("split",),
    "source": ("source",),
}
OUTRANKED_BY = {"solutions": "solution", "answer": "solution", "rating": "official_rating"}
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
BLOCK = 2**21  # bytes or characters read at a time
LINES_SEARCHED = 100  # for a header, or for the first puzzle
GAPS = r'[\s,;|:"]+'
CELL_RUN = re.compile(r"[0-9._]{40}")
MEANT_AS_PUZZLE = re.compile(r"[0-9._xX*?-]{40,}")
SOLUTION = re.compile("[1-9]{81}")

Columns = dict[str, Any]  # by field; "ragged" marks the records that do not fit their header


def read_puzzle_file(path: Path) -> pa.Table:
    return pa.concat_tables(read_blocks(path))


def read_blocks(path: Path) -> Iterator[pa.Table]:
    """The file's rows, bad ones included, in one or more tables with a column for each of `FIELDS` and `ragged`."""
    read = _reader(path)
    _measure(path, in_lines=read is not _parquet)
    for columns in chain([{}], read(path)):
        found = pa.table(columns)
        blank = pa.repeat("", len(found))
        text = {field: _as_text(found[field]) if field in columns else blank for field in FIELDS}
        ragged = found["ragged"].cast(pa.bool_()) if "ragged" in columns else pa.repeat(False, len(found))
        yield pa.table(text | {"ragged": ragged})


def _reader(path: Path) -> Callable[[Path], Iterator[Columns]]:
    with xopen(path, "rb", threads=0) as file:
        start = file.read(BLOCK).removeprefix(codecs.BOM_UTF8)
    by_content = _parquet if start[:4] == b"PAR1" else _json_lines if re.match(rb'\s*\{\s*"', start) else _text
    kinds = [suffix for suffix in path.suffixes if suffix.lower() not in COMPRESSIONS] or [""]
    return {".parquet": _parquet, ".jsonl": _json_lines}.get(kinds[-1].lower(), by_content)


def _measure(path: Path, *, in_lines: bool) -> None:
    """Refuse a bomb or an endless line in a pass that keeps nothing, before any time or memory goes on its rows."""
    expansion, size, line = limits.expansion(path.stat().st_size), 0, 0
    with xopen(path, "rb", threads=0) as file:
        while block := file.read(BLOCK):
            checkpoint()
            expansion.enforce(size := size + len(block))
            if in_lines:
                ends = [at for end in b"\r\n" for at in (block.find(end), block.rfind(end)) if at >= 0]
                limits.LINE_BYTES.enforce(line := line + min(ends, default=len(block)))
                line = len(block) - max(ends) - 1 if ends else line


def _open_text(path: Path) -> TextIO:
    return io.TextIOWrapper(xopen(path, "rb", threads=0), encoding="utf-8-sig")


def _in_blocks(file: TextIO) -> Iterator[list[str]]:
    while lines := file.readlines(BLOCK):
        checkpoint()
        yield lines


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def _positions(header: list[str]) -> dict[str, int]:
    """Which column holds each field."""
    limits.COLUMNS.enforce(len(header))
    names = [name.strip().lower() for name in header]
    positions = {}
    for field, spellings in FIELDS.items():
        found = [n for n, name in enumerate(names) if name in spellings and OUTRANKED_BY.get(name) not in names]
        if len(found) > 1:
            raise ValueError(f"it has two {field} columns")
        if found:
            positions[field] = found[0]
    if "puzzle" not in positions:
        raise ValueError("it has no puzzle column")
    return positions


def _spelled(value: object) -> str:
    """A typed value as a text file would have it."""
    if isinstance(value, float):
        return "" if np.isnan(value) else np.format_float_positional(value, trim="-")
    return "" if value is None else str(value)


def _parquet(path: Path) -> Iterator[Columns]:
    with xopen(path, "rb", threads=0) as stream:
        file = Parquet(pa.BufferReader(stream.read()), path.stat().st_size)
    names = {field: file.schema.names[n] for field, n in _positions(file.schema.names).items()}
    for batch in file.batches(list(names.values())):
        columns = {field: batch[name] for field, name in names.items()}
        yield {
            field: list(map(_spelled, column.to_pylist())) if pa.types.is_floating(column.type) else column
            for field, column in columns.items()
        }


def _json_lines(path: Path) -> Iterator[Columns]:
    keys = _json_keys(path)
    names = {field: keys[n] for field, n in _positions(keys).items()}
    with _open_text(path) as file:
        for lines in _in_blocks(file):
            records = [parse_json(line) for line in lines if line.strip()]
            yield {field: [_spelled(record.get(name)) for record in records] for field, name in names.items()}


def _json_keys(path: Path) -> list[str]:
    """These take a pass of their own, because a key on the last line can outrank one on the first."""
    keys: set[str] = set()
    too_short = 0
    with _open_text(path) as file:
        for line in filter(str.strip, chain.from_iterable(_in_blocks(file))):
            if not isinstance(record := parse_json(line), dict):
                raise ValueError(f"{line.strip():.40} is not a JSON object")
            keys.update(record)
            limits.COLUMNS.enforce(len(keys))
            if len(line) < 81:
                limits.BAD_ROWS.enforce(too_short := too_short + 1)
    return list(keys)


def _text(path: Path) -> Iterator[Columns]:
    # The limit is the whole process's, so it is never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES.most))
    one_a_line = False
    with _open_text(path) as file:
        for line in filter(_has_content, islice(file, LINES_SEARCHED)):
            one_a_line |= _starts_the_puzzles(line)
            if any(re.fullmatch("[0-9._]{81}", field) for field in re.split(GAPS, line)):
                break
            for delimiter in ",;\t|":
                header = _record([line], delimiter)
                if any(name.strip().lower() in FIELDS["puzzle"] for name in header):
                    yield from _table(file, header, delimiter)
                    return
    with _open_text(path) as file:
        blocks = (filter(_has_content, lines) for lines in _in_blocks(file))
        yield from _one_puzzle_a_line(blocks) if one_a_line else _nine_line_grids(blocks)


def _starts_the_puzzles(line: str) -> bool:
    is_rule = set(line) <= set(" ._\n") and 81 not in map(len, line.split())
    return bool(CELL_RUN.search(line)) and not is_rule


def _has_content(line: str) -> bool:
    return not line.lstrip().startswith("#") and bool(line.strip(' \t\n,;|"'))


def _record(lines: Iterable[str], delimiter: str) -> list[str]:
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _table(file: TextIO, header: list[str], delimiter: str) -> Iterator[Columns]:
    positions = _positions(header)
    while block := file.read(BLOCK) + file.readline():
        if columns := _regular_block(block, len(header), positions, delimiter):
            yield columns
            continue
        # Only a record's first line can be a comment. The reader takes any further lines itself, even beyond the block.
        lines = io.StringIO(block)
        columns = {field: [] for field in (*positions, "ragged")}
        for line in filter(_has_content, lines):
            record = _record(chain([line], lines, file), delimiter)
            ragged = len(record) != len(header)
            columns["ragged"].append(ragged)
            for field, n in positions.items():
                columns[field].append("" if ragged else record[n])
        yield columns


def _regular_block(block: str, width: int, positions: dict[str, int], delimiter: str) -> Columns | None:
    """Arrow is ten times as fast, but can neither skip a comment nor keep a ragged record's place in the numbering."""
    if block.startswith("\ufeff") or ('"' in block and ' "' in block):  # Arrow would drop the mark and keep the quotes
        return None
    names, data = [str(n) for n in range(width)], block.encode()
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        comments = pc.starts_with(pc.ascii_ltrim_whitespace(table.column(0)), "#")
        blanks = pc.less(pc.binary_length(table.column(positions["puzzle"])), 81)
        open_quotes = pc.ends_with(table.column(width - 1), "\n")
        if not pc.any(pc.or_(pc.or_(comments, blanks), open_quotes)).as_py():
            return {field: table.column(n) for field, n in positions.items()}
    return None


def _one_puzzle_a_line(blocks: Iterable[Iterable[str]]) -> Iterator[Columns]:
    started = False
    for lines in blocks:
        puzzles, solutions = [], []
        for line in lines if started else dropwhile(lambda line: not _starts_the_puzzles(line), lines):
            started = True
            fields = iter(re.split(GAPS, line))
            puzzles.append(next(filter(MEANT_AS_PUZZLE.fullmatch, fields), ""))
            solutions.append(next(filter(SOLUTION.fullmatch, fields), ""))
        yield {"puzzle": puzzles, "solution": solutions}


def _nine_line_grids(blocks: Iterable[Iterable[str]]) -> Iterator[Columns]:
    grid = ""
    for lines in blocks:
        puzzles = []
        for line in lines:
            rest = re.sub(r"[\s,;|+=!*-]", "", line)
            if re.fullmatch("[0-9._]{9}", rest):
                grid += rest
            elif re.fullmatch("[0-9._]+", rest) or (rest and grid):
                raise ValueError(f"{line.strip():.40} is not a line of a grid")
            if len(grid) == 81:
                puzzles.append(grid)
                grid = ""
        yield {"puzzle": puzzles}
    if grid:
        raise ValueError("its last grid has fewer than nine lines")
