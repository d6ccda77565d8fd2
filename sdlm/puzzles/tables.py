"""Format detection, and streaming of a puzzle file of any format as tables."""

import codecs
import re
from collections.abc import Iterator
from io import BytesIO
from itertools import chain
from pathlib import Path

import pyarrow as pa

from sdlm import limits
from sdlm.console import print_notice
from sdlm.read_options import DEFAULT_OPTIONS, ReadOptions
from sdlm.streams import open_stream

from . import arrays, arrow
from .columns import list_header_names
from .conversion import mark_converted
from .json_lines import parse_json_array, parse_json_lines
from .parquet import read_parquet
from .text import parse_text

COMPRESSION_EXTENSIONS = (".gz", ".bz2", ".xz", ".zst")
BASIC_EXTENSIONS = (".csv", ".tsv", ".parquet", ".jsonl", ".txt", ".sdm", ".sdk", ".ss")  # that `build` copies
JSON_EXTENSIONS = (".jsonl", ".json", ".ndjson", ".jsonlines")
BINARY_EXTENSIONS = (".npy", ".npz", ".arrow", ".feather", ".ipc", ".pq", *arrays.TORCH_EXTENSIONS)
EXTENSIONS = {*BASIC_EXTENSIONS, *JSON_EXTENSIONS, *BINARY_EXTENSIONS}
ARRAY_LOADERS = {b"\x93NUMPY": arrays.load_npy, b"PK\x03\x04": arrays.load_npz}  # by magic number
JSON_ARRAY_START = rb'\s*+\[\s*+[\[\]{"0-9]'
# Lines that are separate lists, a label such as [1], or a grid in quotes.
TEXT_START = rb'\s*+(?:\[[^\n{]*\][ \t\r]*+\n\s*+\[|\[[0-9][^,\]]*+\]|"[0-9._]{81}")'
FORMAT_DETECTION_BYTES = 256  # the content decides the format, because standard input has no extension
MAX_QUOTE_LOOKBACK_BYTES = 1 << 16


def get_extension(path: Path) -> str:
    """Return the lowercase format extension of `path`, ignoring a compression extension."""
    is_compressed = path.suffix.lower() in (*COMPRESSION_EXTENSIONS, ".lzma")
    return (path.with_suffix("") if is_compressed else path).suffix.lower()


def is_puzzle_file(path: Path) -> bool:
    return get_extension(path) in EXTENSIONS and not path.name.lower().startswith(("readme", "license", "licence"))


def read_tables(
    path: Path, name: str, options: ReadOptions = DEFAULT_OPTIONS, roles: tuple[str, ...] = ("puzzle",)
) -> Iterator[pa.Table]:
    """Yield the rows of `path`, or of standard input for `-`, as tables. Error messages refer to the file as `name`.

    A header has a column for one of `roles`, or one in `options`. Grids without a name get the first of `roles`.
    """
    extension = get_extension(path)
    with open_stream(path, name) as stream:
        first_chunk = stream.read(FORMAT_DETECTION_BYTES).removeprefix(codecs.BOM_UTF8)
        first_chunk += next(remaining_chunks := stream.iter_chunks(), b"")
        chunks = chain([first_chunk], remaining_chunks)
        is_uncompressed_file = path.is_file() and stream.decompressed_file is stream.raw_file
        load_arrays = next((load for magic, load in ARRAY_LOADERS.items() if first_chunk.startswith(magic)), None)
        load_arrays = arrays.load_torch if extension in arrays.TORCH_EXTENSIONS else load_arrays
        is_arrow = first_chunk.startswith((arrow.FILE_MAGIC, arrow.STREAM_MAGIC))

        if labels_path := arrays.get_hrm_labels_path(path):
            yield from map(mark_converted, arrays.read_hrm(path, labels_path, options.digit_offset))
        elif load_arrays:
            columns = load_arrays(path if is_uncompressed_file else BytesIO(b"".join(chunks)), roles[0])
            yield from map(mark_converted, arrays.convert_to_tables(columns, options, roles, name))
        elif is_arrow or first_chunk.startswith(b"PAR1") or extension == ".parquet":
            with pa.OSFile(str(path)) if is_uncompressed_file else pa.BufferReader(b"".join(chunks)) as file:
                yield from map(mark_converted, arrow.read_arrow(file)) if is_arrow else read_parquet(file)
        elif re.match(rb"\x80[\x02-\x05]", first_chunk):
            raise ValueError("it is a pickle, which sdlm never executes. Save it as .npy, Parquet or CSV")
        else:
            yield from parse_json_or_text(first_chunk, chunks, name, extension, options, roles)


def parse_json_or_text(
    first_chunk: bytes, chunks: Iterator[bytes], name: str, extension: str, options: ReadOptions, roles: tuple[str, ...]
) -> Iterator[pa.Table]:
    """Return the tables of `chunks`, which start with `first_chunk`. JSON Lines of bare grids are parsed as text."""
    is_text, has_json_extension = re.match(TEXT_START, first_chunk), extension in JSON_EXTENSIONS
    if re.match(JSON_ARRAY_START, first_chunk) and not is_text:
        return map(mark_converted, parse_json_array(chunks, roles[0]))
    if re.match(rb'\s*+\{\s*+"', first_chunk) or (has_json_extension and not is_text):
        return parse_json_lines(align_to_records(chunks))
    required_column = None if options.is_shared else next(iter(options.columns_by_role.values()), None)
    blocks = report_commented_puzzles(align_to_records(chunks), name)
    tables = parse_text(blocks, list_header_names(options, roles), required_column)
    return map(mark_converted, tables) if has_json_extension else tables


def report_commented_puzzles(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Yield `blocks` unchanged, then print a notice if any comment line contains a puzzle.

    Such a line may be a row that starts with an id like #12, or with a spreadsheet's #N/A.
    """
    skipped_count = 0
    for block in blocks:
        if b"#" in block:
            skipped_count += len(re.findall(rb"(?<![^\r\n])[ \t]*#[^\r\n]*?[0-9._]{81}", block))
        yield block
    if skipped_count:
        print_notice(
            f"{name}: lines that hold a puzzle but start with #, and were skipped as comments: {skipped_count:,}."
        )


def align_to_records(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Regroup `chunks` into blocks that end at a line break outside any quoted field."""
    block = next(chunks)
    for chunk in chunks:
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
        if b'"' in block and block.count(b'"', 0, end) % 2:
            end = find_open_record_start(block, end)
        limits.LINE.check_amount(len(block) - end)
        if end:
            yield block[:end]
        block = block[end:] + chunk
    yield block if block.endswith(b"\n") else block + b"\n"


def find_open_record_start(block: bytes, end: int) -> int:
    """Return the offset of the line that opens the quote that is still open at `end`.

    If that line is more than MAX_QUOTE_LOOKBACK_BYTES back, treat the quote as a stray character and return `end`.
    """
    start, quote_count = end, 0
    while start > max(end - MAX_QUOTE_LOOKBACK_BYTES, 0):
        previous_start = block.rfind(b"\n", 0, start - 1) + 1
        quote_count += block.count(b'"', previous_start, start)
        start = previous_start
        if quote_count % 2:
            return start
    return end
