"""The array representation of grids: types, validation, and transfer to and from vector lanes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError

from .jit import jit_inline
from .simd import LANES, Block, Lanes
from .tiles import TILE_SIZE, load_tile, store_tile

CELLS = 81
ALL_DIGITS = 0x1FF  # a set of digits has bit d - 1 for digit d

type Grids = NDArray[np.uint8]  # (n, 81), 0 for an empty cell
type DigitSets = NDArray[np.uint16]  # (n, 81)


def validate_grids(grids: Grids) -> Grids:
    """Return a read-only view of `grids`, or raise InputError.

    Kernels check no bounds, so every public function calls this first.
    """
    if not isinstance(grids, np.ndarray) or grids.dtype != np.uint8:
        actual_type = f"an array of {grids.dtype}" if isinstance(grids, np.ndarray) else type(grids).__name__
        raise InputError(
            f"Grids must be a NumPy array of uint8, not {actual_type}. Convert with np.asarray(grids, np.uint8)."
        )
    if grids.ndim != 2 or grids.shape[1] != CELLS:
        raise InputError(f"Grids must have the shape (n, 81), not {grids.shape}. Try grids.reshape(-1, 81).")
    if grids.max(initial=0) > 9:
        row = int(np.argmax(grids.max(axis=1) > 9))
        raise InputError(f"Grid {row} contains {grids[row].max()}. Cells must be 1 to 9, or 0 for empty.")
    return make_readonly_view(grids)


def validate_per_grid_values(grids: Grids, values: NDArray[Any], name: str, dtype: type[np.integer]) -> NDArray[Any]:
    """Return `values` if it has one `dtype` element for each of `grids`. Otherwise raise InputError about `name`."""
    if not isinstance(values, np.ndarray) or values.dtype != dtype or values.shape != (len(grids),):
        raise InputError(f"`{name}` must be a NumPy array of {np.dtype(dtype)} with the shape ({len(grids)},).")
    return values


def make_readonly_view(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` as contiguous and read-only. Numba compiles a kernel again for each other layout or flag."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@jit_inline
def load_lanes(rows: NDArray[Any], start: int, width: int, block: Block) -> int:
    """Copy `rows` from `start` into one lane of `block` each, and return their count. Unused lanes repeat the last."""
    for lane in range(0, LANES, TILE_SIZE):
        for column in range(0, width, TILE_SIZE):
            first_column = min(column, width - TILE_SIZE)  # the last tile overlaps the one before it
            load_tile(rows, start + lane, first_column, block, first_column, lane)
    return min(LANES, len(rows) - start)


@jit_inline
def store_lanes(block: Block, lane_count: int, width: int, rows: NDArray[Any], start: int) -> None:
    """Copy the first `lane_count` lanes of `block` to `rows` from `start`."""
    for lane in range(0, lane_count, TILE_SIZE):
        for column in range(0, width, TILE_SIZE):
            first_column = min(column, width - TILE_SIZE)
            store_tile(rows, start + lane, first_column, block, first_column, lane)


@jit_inline
def get_box_index(cell: int) -> int:
    return cell // 27 * 3 + cell % 9 // 3


# By cell: its row, column and box, among the 27 units.
UNITS = np.array([(cell // 9, 9 + cell % 9, 18 + get_box_index(cell)) for cell in range(CELLS)], np.uint8)


@jit_inline
def keep_if_single(digits: Lanes) -> Lanes:
    """Return `digits` in the lanes where it has one digit, and the empty set elsewhere."""
    return digits & ((digits & (digits - 1)) == 0)
