"""Parsers for JSON Lines, and for a JSON array of rows."""

import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from sdlm import limits, streams

from .packed_lists import pack_lists, unpack_lists

DEPTH_CHANGE_BY_BYTE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
NON_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")


def parse_json_lines(blocks: Iterator[bytes]) -> Iterator[pa.Table]:
    """Yield a table for each of `blocks` that is not blank."""
    row_count = 0
    for block in map(replace_nan_with_null, filter(bytes.strip, blocks)):
        try:
            table = parse_packed_block(block) or parse_block(block)
        except pa.ArrowInvalid as error:
            cause = offset_row_numbers(str(error), row_count)
            raise ValueError(f"each line must be a JSON object, and each key keep one type ({cause})") from error
        table.validate(full=True)  # the parser does not validate UTF-8
        row_count += len(table)
        yield table


def parse_packed_block(block: bytes) -> pa.Table | None:
    """Return what `parse_block` would, faster. Return None unless each key's lists of numbers can all be packed."""
    with suppress(pa.ArrowInvalid):
        if packed_block := pack_lists(block):
            return pa.Table.from_struct_array(
                unpack_lists(parse_block(packed_block).to_struct_array().combine_chunks())
            )
    return None


def parse_block(block: bytes) -> pa.Table:
    check_json_limits(block)
    options = arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    table = arrow_json.read_json(pa.BufferReader(block), options)
    if date_fields := [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]:
        dates_as_strings = arrow_json.ParseOptions(explicit_schema=pa.schema(date_fields))
        table = arrow_json.read_json(pa.BufferReader(block), options, dates_as_strings).select(table.column_names)
    return table


def parse_json_array(chunks: Iterator[bytes], column_name: str) -> Iterator[pa.Table]:
    """Yield the items of an array as tables. Items that are not objects become the column `column_name`."""
    buffer = bytearray()
    for chunk in chunks:
        buffer += chunk
        limits.JSON_ARRAY.check_amount(len(buffer))
    content = replace_nan_with_null(bytes(buffer)) if b"NaN" in buffer else buffer
    try:
        items = msgspec.json.decode(content, type=list[msgspec.Raw])
    except RecursionError as error:
        raise limits.NESTING.create_error() from error
    if not items:
        return
    limits.ROWS.check_amount(len(items))
    first_item = bytes(items[0])
    if len(items) in (9, 81) and first_item[:1] != b"{" and len(b"".join(first_item.split())) < 81:  # one grid
        items = [msgspec.Raw(content)]
    prefix, suffix = (b"", b"\n") if first_item[:1] == b"{" else (b'{"%b":' % column_name.encode(), b"}\n")
    step = max(1, len(items) * streams.BLOCK_BYTES // len(content))
    batches = (items[start : start + step] for start in range(0, len(items), step))
    yield from parse_json_lines(prefix + (suffix + prefix).join(batch) + suffix for batch in batches)


def offset_row_numbers(message: str, offset: int) -> str:
    """Add `offset` to the row numbers in Arrow's error `message`, which count from the start of a block."""
    return re.sub(r"(?<=in row )\d+", lambda match: str(offset + int(match[0])), message)


def replace_nan_with_null(lines: bytes) -> bytes:
    """Python writes a missing number as NaN, which is not valid JSON. Strings are left unchanged."""
    if b"NaN" not in lines:
        return lines
    return re.sub(rb'("(?:[^"\\]|\\.)*+"?)|\bNaN\b', lambda match: match[1] or b"null", lines)


def check_json_limits(block: bytes) -> None:
    """Check `block` before Arrow parses it: Arrow recurses into every level, and stores every key for every row."""
    unescaped = block.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in block else block
    segments = pc.split_pattern(pa.array([unescaped], pa.binary()), b'"').flatten()
    unquoted_segments, strings = segments[::2], segments[1::2]
    unquoted_bytes = pc.binary_join(pa.ListArray.from_arrays([0, len(unquoted_segments)], unquoted_segments), b"")[
        0
    ].as_py()
    depth_changes = DEPTH_CHANGE_BY_BYTE[np.frombuffer(unquoted_bytes.translate(None, NON_BRACKETS), np.uint8)]
    depths = depth_changes.cumsum()
    limits.NESTING.check_amount(depths.max(initial=0))
    is_key = pc.match_substring(unquoted_segments[1:], ":")
    keys = strings[: len(is_key)].filter(is_key).unique()
    limits.COLUMNS.check_amount(len(keys))
    row_count = int(np.count_nonzero(depths == 0))
    limits.FIELDS.check_amount(len(keys) * row_count)
