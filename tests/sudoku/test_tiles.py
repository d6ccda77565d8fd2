import numpy as np
import pytest

from sdlm.sudoku.grids import load_lanes, store_lanes
from sdlm.sudoku.jit import jit_kernel
from sdlm.sudoku.simd import LANES, allocate_block


@jit_kernel
def copy_through_lanes(source, columns, target):
    block = allocate_block(81)
    for start in range(0, len(source), LANES):
        lane_count = load_lanes(source, start, source.shape[1], block)
        for lane in range(LANES):
            for column in range(source.shape[1]):
                columns[column, start + lane] = block[column, lane]
                block[column, lane] += lane
        store_lanes(block, lane_count, source.shape[1], target, start)


@pytest.mark.parametrize("width", [8, 36, 81])
@pytest.mark.parametrize("row_count", [1, 7, 8, 33, 64])
def test_lanes_hold_the_transpose_and_no_row_past_the_end_is_written(row_count, width):
    source = np.random.default_rng(0).integers(200, size=(row_count, width), dtype=np.uint8)
    columns, target = np.zeros((width, 64), np.uint16), np.zeros((72, width), np.uint16)
    copy_through_lanes(source, columns, target[:row_count])
    lane_total = -(-row_count // LANES) * LANES
    assert (columns.T[:lane_total] == source[np.minimum(np.arange(lane_total), row_count - 1)]).all()
    assert (target[:row_count] == source + np.arange(row_count)[:, None] % LANES).all()
    assert not target[row_count:].any()
