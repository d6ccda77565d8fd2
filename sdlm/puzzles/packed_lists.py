"""A fast path for JSON lists of small integers, such as grids, which Arrow's parser reads at 100 ns for each number.

Each list is rewritten as a string with one character for each number, and is restored once Arrow has parsed the rest.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sdlm.sudoku.jit import jit_inline, jit_kernel

MARKER = "\x7f"  # starts a packed string
MIN_LIST_LENGTH, MAX_NUMBER = 9, 39  # a larger number would need a character that JSON escapes
MARKER_BYTE, QUOTE, BACKSLASH, OPENING, CLOSING, COMMA, ZERO = (MARKER + '"\\[],0').encode()
WHITESPACE = tuple(b" \t\r\n")

type Bytes = NDArray[np.uint8]


def pack_lists(block: bytes) -> bytes | None:
    """Return `block` with its lists of small integers packed, or None if it has none or contains MARKER."""
    if b"[" not in block or MARKER.encode() in block or b"\\u007f" in block or b"\\u007F" in block:
        return None
    output = np.empty(len(block) + 2, np.uint8)
    length = copy_with_packed_lists(np.frombuffer(block, np.uint8), output)
    return output[:length].tobytes() if length < len(block) else None


@jit_kernel
def copy_with_packed_lists(source: Bytes, output: Bytes) -> int:
    """Write `source` to `output`, packing lists outside strings. Return the number of bytes written."""
    index, length, is_in_string, is_escaped = 0, 0, False, False
    while index < len(source):
        byte = source[index]
        if byte == OPENING and not is_in_string:
            end, packed_end = pack_list(source, index + 1, output, length)
            if end:
                index, length = end, packed_end
                continue
        is_in_string ^= byte == QUOTE and not is_escaped
        is_escaped = is_in_string and byte == BACKSLASH and not is_escaped
        output[length] = byte
        index, length = index + 1, length + 1
    return length


@jit_inline
def pack_list(source: Bytes, index: int, output: Bytes, start: int) -> tuple[int, int]:
    """Pack the list whose items begin at `index`. Return its ends in `source` and `output`, or zeros on failure."""
    output[start], output[start + 1] = QUOTE, MARKER_BYTE
    length, number, is_number_complete = start + 2, -1, False
    for position in range(index, len(source)):
        byte = int(source[position])
        if ZERO <= byte <= ZERO + 9 and number != 0 and not is_number_complete:  # JSON has no leading zeros
            number = 10 * max(number, 0) + byte - ZERO
            if number > MAX_NUMBER:
                break
        elif byte in WHITESPACE:
            is_number_complete = number >= 0
        elif number >= 0 and byte in (COMMA, CLOSING):
            output[length] = ZERO + number
            length, number, is_number_complete = length + 1, -1, False
            if byte == CLOSING:
                output[length] = QUOTE
                return (position + 1, length + 1) if length - start - 2 >= MIN_LIST_LENGTH else (0, 0)
        else:
            break
    return 0, 0


def unpack_lists(column: pa.Array) -> pa.Array:
    """Return `column` with packed strings restored at any depth. Raise ArrowInvalid where they mix with other text."""
    is_null = column.is_null()
    if pa.types.is_struct(column.type) and column.type.num_fields:
        if any(name.startswith(MARKER) for name in column.type.names):
            raise pa.ArrowInvalid("a list is used as a key")
        return pa.StructArray.from_arrays(list(map(unpack_lists, column.flatten())), column.type.names, mask=is_null)
    if pa.types.is_list(column.type):
        return pa.ListArray.from_arrays(column.offsets, unpack_lists(column.values), mask=is_null)
    if not pa.types.is_string(column.type) or not pc.any(is_packed := pc.starts_with(column, MARKER)).as_py():
        return column
    if not pc.all(is_packed).as_py():
        raise pa.ArrowInvalid("a column has both lists and text")
    _, offsets, characters = pc.binary_replace_slice(column, 0, 1, "").buffers()
    offsets = np.frombuffer(offsets, np.int32, len(column) + 1)
    numbers = np.subtract(np.frombuffer(characters, np.uint8, offsets[-1]), ZERO, dtype=np.int64)
    return pa.ListArray.from_arrays(offsets, numbers, mask=is_null)
