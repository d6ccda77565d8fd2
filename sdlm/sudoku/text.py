"""Conversion between grids and Arrow string arrays."""

from binascii import hexlify

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .grids import CELLS, Grids, make_readonly_view
from .jit import jit_kernel

ZERO, DOT, UNDERSCORE = b"0._"


def parse_grids(texts: pa.Array | pa.ChunkedArray) -> tuple[Grids, NDArray[np.bool_]]:
    """Return the grids, and whether each of `texts` is 81 cell characters. Any other text gives an empty grid."""
    grids, is_valid = np.zeros((len(texts), CELLS), np.uint8), np.zeros(len(texts), np.bool_)
    if len(texts):
        texts = pa.chunked_array(texts.cast(pa.string())).combine_chunks()
        _, offset_buffer, character_buffer = texts.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32)[texts.offset : texts.offset + len(texts) + 1]
        characters = np.frombuffer(character_buffer, np.uint8)
        parse_characters(make_readonly_view(characters), make_readonly_view(offsets), grids, is_valid)
    return grids, is_valid


@jit_kernel
def parse_characters(
    characters: NDArray[np.uint8], offsets: NDArray[np.int32], grids: Grids, is_valid: NDArray[np.bool_]
) -> None:
    for row in range(len(grids)):
        text, grid = characters[offsets[row] : offsets[row + 1]], grids[row]
        if len(text) == CELLS:
            has_invalid_cell = False
            for cell in range(CELLS):
                digit = np.uint8((text[cell] - ZERO) * ((text[cell] != DOT) & (text[cell] != UNDERSCORE)))
                has_invalid_cell |= bool(digit > 9)
                grid[cell] = digit
            is_valid[row] = not has_invalid_cell
            for cell in range(CELLS * has_invalid_cell):
                grid[cell] = 0


def wrap_as_strings(characters: NDArray[np.uint8]) -> pa.LargeStringArray:
    """Return the rows of ASCII `characters` as a string array, without copying them."""
    offsets = np.arange(len(characters) + 1) * characters.shape[1]
    return pa.LargeStringArray.from_buffers(
        len(characters), pa.py_buffer(offsets), pa.py_buffer(make_readonly_view(characters))
    )


def format_grids(grids: Grids) -> pa.LargeStringArray:
    """Return each of `grids` as a string of 81 digits."""
    return wrap_as_strings(grids + ZERO)


def format_hex(digests: NDArray[np.uint8]) -> pa.LargeStringArray:
    characters = np.frombuffer(hexlify(make_readonly_view(digests).data), np.uint8)
    return wrap_as_strings(characters.reshape(-1, 2 * digests.shape[1]))
