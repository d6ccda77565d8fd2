"""Parsers for the layouts of a text file: a delimited table, one puzzle per line, and nine-line grids."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from sdlm import limits

from .cells import CELL_TOKEN, SEPARATORS_TO_SPACES
from .columns import COLUMN_ALIASES, PUZZLE_COLUMNS
from .conversion import mark_converted

LAYOUT_DETECTION_LINES = 100
SEPARATORS = ",;\t|"
IGNORED_LINE = r"\s*#|[\s,;|\"]*$"  # a comment, or a line without values
LONG_CELL_RUN = r"[0-9._]{40}"
DELIMITER = r'[\s,;|:"]'
NUMBER_PATTERN = r"\d(?:[.,]\d+)?[eE]\+[3-8]\d"
WHOLE_PUZZLE = rf"(?:^|{DELIMITER})[0-9._]{{81}}(?:$|{DELIMITER})"
# This also matches a malformed puzzle. Otherwise the solution on its line would be read as the puzzle.
PUZZLE_LINE = (
    rf"(?:^|{DELIMITER})(?P<puzzle>[0-9._xX*?-]{{40,}}|{NUMBER_PATTERN})"
    rf"(?:$|{DELIMITER}(?:(?:.*?{DELIMITER})?(?P<solution>[1-9]{{81}})(?:$|{DELIMITER}))?)"
)
SECOND_PUZZLE = rf"[0-9._]{{81}}{DELIMITER}(?:.*{DELIMITER})?[1-9]{{0,20}}[0._][0-9._]{{60}}"
GRID_DECORATION = r"[\s,;|+\-=!*]"
LINE_COLUMNS = ["puzzle", "solution", "line"]  # of a file with one puzzle a line
OPEN_FIELD = rb'(?m)^(?![ \t]*#)(?:[^"\n]*+"[^"\n]*+")*+(?:[^"\n]*[,;\t|])? *+"[^"\n]*+\n'  # continues on the next line
SECTION_HEADING = rb"(?m)^[ \t]*\[([A-Za-z ]+)\][ \t]*\r?$"
SPREADSHEET_DAMAGE = (
    "a spreadsheet turned its grids into numbers, such as {}. Export it again from the original, with those columns "
    "formatted as text"
)


def parse_text(blocks: Iterator[bytes], header_names: list[str], required_column: str | None) -> Iterator[pa.Table]:
    """Detect the layout from the first lines, and return a table for each of `blocks`.

    A header is a line above the first puzzle with a field in `header_names`. With a `required_column` the file
    must have one.
    """
    first_block = next(blocks)
    line_matches = islice(re.finditer(rb"[^\r\n]+", first_block), LAYOUT_DETECTION_LINES)
    head = [(match[0].decode(), match) for match in line_matches]
    head = [(text, match) for text, match in head if not re.match(IGNORED_LINE, text)]
    for text, match in takewhile(lambda entry: not re.search(WHOLE_PUZZLE, entry[0][:4096]), head):
        for separator in SEPARATORS:
            fields = next(csv.reader([text[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
            names = [field.strip() for field in fields]
            if any(name.lower() in header_names for name in names):
                limits.COLUMNS.check_amount(len(names))
                body_blocks = chain([first_block[match.end() :]], blocks)
                return (parse_records(block, names, separator) for block in body_blocks)
    first_line = head[0][0][:200] if head else ""
    if required_column:
        raise ValueError(f"it has no header with the column {required_column!r}. Its first line is {first_line!r}")
    blocks = (reject_multiline_fields(block, first_line) for block in blocks)
    reject_multiline_fields(first_block, first_line)
    headings = (
        {heading.lower() for heading in re.findall(SECTION_HEADING, first_block)} if b"[" in first_block else set()
    )
    if headings > {b"puzzle"}:
        return map(mark_converted, parse_text(select_puzzle_sections(chain([first_block], blocks)), [], None))
    for index, (text, match) in enumerate(head):
        if is_number_line(text):
            return map(parse_number_lines, chain([first_block[match.start() :]], blocks))
        if number := re.search(NUMBER_PATTERN, text):
            raise ValueError(SPREADSHEET_DAMAGE.format(number[0]))
        if re.search(LONG_CELL_RUN, text) and (text.strip(" ._") or re.search(WHOLE_PUZZLE, text)):
            check_title([title_line for title_line, _ in head[:index]], text)
            return map(parse_puzzle_lines, chain([first_block[match.start() :]], blocks))
    return parse_nine_line_grids(chain([first_block], blocks))


def reject_multiline_fields(block: bytes, first_line: str) -> bytes:
    """Return `block`, unless it is CSV with a field of several lines, whose lines would be read as rows."""
    if b'"' in block and re.search(OPEN_FIELD, block):
        raise ValueError(
            f"it has quoted fields of several lines, and no known column in its first line, {first_line!r}. Name the "
            "column with --puzzle-column"
        )
    return block


def select_puzzle_sections(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the `[Puzzle]` sections of a SadMan file. Its other sections hold a game in progress."""
    heading = b""
    for block in blocks:
        parts = [heading, *re.split(SECTION_HEADING, block)]
        heading = parts[-2]
        yield b"".join(body for name, body in zip(parts[::2], parts[1::2], strict=True) if name.lower() == b"puzzle")


def is_number_line(line: str) -> bool:
    """Return whether `line` is 81 separated cells, of which at least one is a number."""
    tokens = line.encode().translate(SEPARATORS_TO_SPACES).decode().split(maxsplit=81)
    return len(tokens) == 81 and all(re.fullmatch(CELL_TOKEN, token) for token in tokens) and bool(line.strip(" ._"))


def check_title(title: list[str], first_row: str) -> None:
    """Raise ValueError if the skipped `title` lines contain cells, or a header with a rating or split column."""
    for line in title:
        if re.fullmatch(r"[0-9._xX?]{9,}", re.sub(GRID_DECORATION, "", line)) and line.strip(" ._"):
            raise ValueError(f"{line[:40]!r}, above its first puzzle, is neither a title nor 81 cells. Fix that line")
    names, values = (
        re.split(f"{DELIMITER}+", line.strip().lower()) for line in (title[-1] if title else "", first_row)
    )
    if len(names) == len(values) and {*chain.from_iterable(COLUMN_ALIASES["rating"]), "split"} & set(names):
        raise ValueError(
            f"its header needs commas, semicolons or tabs, and a column {' or '.join(PUZZLE_COLUMNS)}, or one "
            f"named with --puzzle-column. It is {title[-1][:200]!r}"
        )


def split_fields(block: bytes, column_count: int, options: arrow_csv.ParseOptions) -> pa.Table:
    """Parse `block` with every field as a string. With type inference, Arrow would read a puzzle as a number."""
    names = [str(index) for index in range(column_count)]
    return arrow_csv.read_csv(
        pa.BufferReader(block or b"\n"),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(block) + 1024, column_names=names),
        options,
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def parse_records(block: bytes, names: list[str], separator: str) -> pa.Table:
    """Return `block` as a table with the columns `names`. A record with another field count is a row of nulls."""
    has_quotes = b'"' in block  # searching for one byte is many times faster than for two
    if b"#" in block or (has_quotes and b' "' in block):
        block = strip_comments_and_padding(block, separator)
    if not block.isascii():
        block.decode()  # raises UnicodeDecodeError, which Arrow would only print
    ragged_records: dict[int, str] = {}  # record index -> text, for records with a wrong field count

    def collect_ragged_record(record: arrow_csv.InvalidRow) -> str:
        ragged_records[record.number - 1] = record.text
        return "skip"

    options = arrow_csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, invalid_row_handler=collect_ragged_record
    )
    table = split_fields(block, len(names), options).rename_columns(names)
    limits.FIELDS.check_amount(len(ragged_records) * len(names))
    if has_quotes:
        multiline_fields = (column.filter(pc.match_substring(column, "\n")).to_pylist() for column in table.columns)
        for text in chain(ragged_records.values(), *multiline_fields):
            check_quotes(text, len(names), separator)
    has_values = ~find_blank_rows(table)
    if not ragged_records:
        return table if has_values.all() else table.filter(has_values)
    is_in_table = np.ones(len(table) + len(ragged_records), np.bool_)
    is_in_table[list(ragged_records)] = False
    is_kept = np.empty_like(is_in_table)
    is_kept[is_in_table] = has_values
    is_kept[~is_in_table] = [not re.match(IGNORED_LINE, text) for text in ragged_records.values()]
    return table.take(pa.array((is_in_table.cumsum() - 1)[is_kept], mask=~is_in_table[is_kept]))


def strip_comments_and_padding(block: bytes, separator: str) -> bytes:
    """Remove comments and spaces before an opening quote, which Arrow does not support. Quoted text is unchanged."""
    quoted_field = rb'(?<![^\r\n%b]) *((?:"[^"]*")+)' % re.escape(separator.encode())
    return re.sub(quoted_field + rb"|(?<![^\r\n])[ \t]*#[^\r\n]*", rb"\1", block)


def check_quotes(field: str, column_count: int, separator: str) -> None:
    """Raise ValueError if a later line of `field` is a complete record. A prompt may still contain a puzzle."""
    for line in field.splitlines()[1:]:
        values = line.split(separator)
        if len(values) >= column_count and any(re.fullmatch(r"[0-9._]{81}", value.strip(' "')) for value in values):
            raise ValueError(
                f"a quote is never closed, so later rows would be read as part of the field {field[:30]!r}"
            )


def find_blank_rows(table: pa.Table) -> NDArray[np.bool_]:
    is_blank = np.ones(len(table), np.bool_)
    for column in table.columns:
        if is_blank.any():
            is_blank &= pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).to_numpy()
    return is_blank


def split_lines(block: bytes) -> pa.StringArray:
    return split_fields(block, 1, arrow_csv.ParseOptions(delimiter="\x1f", quote_char=False))[0].combine_chunks()


def remove_ignored_lines(lines: pa.StringArray) -> pa.StringArray:
    return lines.filter(pc.invert(pc.match_substring_regex(lines, f"^(?:{IGNORED_LINE})")))


def parse_number_lines(block: bytes) -> pa.Table:
    return pa.table({"puzzle": remove_ignored_lines(split_lines(block))})


def parse_puzzle_lines(block: bytes) -> pa.Table:
    """Return a table with each `line` of `block`, and the `puzzle` and `solution` that it contains."""
    lines = split_lines(block)
    if not block.translate(None, b"0123456789._\r\n"):  # bare puzzles need no search
        return pa.table({"puzzle": lines, "solution": pc.utf8_slice_codeunits(lines, 0, 0), "line": lines})
    lines = remove_ignored_lines(lines)
    if len(multi_puzzle_lines := lines.filter(pc.match_substring_regex(lines, SECOND_PUZZLE))):
        raise ValueError(
            f"the line {multi_puzzle_lines[0].as_py()[:30]!r}... has a puzzle after another grid. Put each puzzle on "
            "a separate line, or add a header that names the columns"
        )
    matches = pc.extract_regex(lines, PUZZLE_LINE)
    puzzles, solutions = (pc.struct_field(matches, name) for name in ("puzzle", "solution"))
    return pa.table({"puzzle": pc.coalesce(puzzles, lines), "solution": solutions.fill_null(""), "line": lines})


def parse_nine_line_grids(blocks: Iterable[bytes]) -> Iterator[pa.Table]:
    grid, line_number = "", 0
    for block in blocks:
        grids = []
        for line in block.decode().splitlines():
            line_number += 1
            cells = "" if re.match(IGNORED_LINE, line) else re.sub(GRID_DECORATION, "", line)
            if re.fullmatch(r"[0-9._]{9}", cells):
                grid += cells
            elif re.fullmatch(r"[0-9._]+|[0-9._xX?]{9,}", cells) or (cells and grid):
                raise ValueError(
                    f"line {line_number}, {line[:40]!r}, is neither a puzzle of 81 cells nor a grid's line of 9. "
                    "Fix it, with 0, . or _ for an empty cell"
                )
            elif re.search(WHOLE_PUZZLE, line[:4096]):
                raise ValueError(
                    f"line {line_number} holds a whole puzzle, but the lines above it do not. Keep to one layout"
                )
            if len(grid) == 81:
                grids.append(grid)
                grid = ""
        yield pa.table({"puzzle": pa.array(grids, pa.string())})
    if grid:
        raise ValueError(f"its last grid has {len(grid) // 9} lines, not 9. Complete it or remove it")
