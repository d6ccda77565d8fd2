"""Lookahead sets: the digits of an empty cell that remain after one, two or three stages of checking.

Stage 1 is the digits not yet in the cell's row, column or box. A digit is in stage i if, once placed, it leaves every
other empty cell a non-empty set at stage i - 1. Stages 1 and 2 put one grid in each lane. Stage 3 puts one trial
placement in each lane, and applies stage 2 to those.
"""

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError

from .grids import (
    ALL_DIGITS,
    CELLS,
    UNITS,
    DigitSets,
    Grids,
    keep_if_single,
    load_lanes,
    store_lanes,
    validate_grids,
)
from .jit import jit_inline, jit_kernel, map_in_chunks
from .simd import LANES, Block, Lanes, allocate_block, broadcast_scalar, find_lowest_bit, pack_lane_mask, where

STAGES = (1, 2, 3)
FILLED = 0xC000  # the set of a filled cell: not empty, not a single digit, and disjoint from every digit set

PEERS = np.array([np.flatnonzero(np.isin((units == UNITS).sum(axis=1), (1, 2))) for units in UNITS], np.uint8)


def consistent_values(grids: Grids, stage: int) -> DigitSets:
    """Return the set at `stage` of each cell of `grids`, with bit d - 1 for digit d. A filled cell has 0."""
    grids = validate_grids(grids)
    if not isinstance(stage, int | np.integer) or stage not in STAGES:
        raise InputError(f"`stage` must be 1, 2 or 3, not {stage!r}.")
    sets = np.empty(grids.shape, np.uint16)

    def process_chunk(rows: slice) -> None:
        compute_stage_1_or_2(grids[rows], stage == 2, sets[rows])
        if stage == 3:
            narrow_to_stage_3(sets[rows], np.empty((2, 9 * CELLS), np.uint16))
        sets[rows] &= ALL_DIGITS

    map_in_chunks(process_chunk, len(grids), 1024)
    return sets


@jit_inline
def get_unit_union(units: Block, cell: int) -> Lanes:
    """Return the union of the sets that `units` has for the row, column and box of `cell`."""
    return units[int(UNITS[cell, 0])] | units[int(UNITS[cell, 1])] | units[int(UNITS[cell, 2])]


@jit_inline
def compute_stage_1(cells: Block, sets: Block) -> None:
    unit_digits = allocate_block(27)
    for unit in range(27):
        unit_digits[unit] = 0
    for cell in range(CELLS):
        for unit_kind in range(3):
            unit_digits[UNITS[cell, unit_kind]] |= broadcast_scalar(1) << cells[cell] >> 1
    for cell in range(CELLS):
        sets[cell] = where(cells[cell], broadcast_scalar(FILLED), ~get_unit_union(unit_digits, cell) & ALL_DIGITS)


@jit_inline
def narrow_to_stage_2(sets: Block) -> Lanes:
    """Narrow the stage-1 `sets` to stage 2 in place. Return the lanes where a set is then empty.

    A digit is removed if it is a peer's only candidate. All digits are removed if any cell has no candidate.
    """
    # For each unit, the digits that are the only candidate of at least one cell, and of at least two.
    once, twice = allocate_block(27), allocate_block(27)
    for unit in range(27):
        once[unit] = twice[unit] = 0
    has_empty_input = broadcast_scalar(0)
    for cell in range(CELLS):
        has_empty_input |= sets[cell] == 0
        for unit_kind in range(3):
            twice[UNITS[cell, unit_kind]] |= once[UNITS[cell, unit_kind]] & keep_if_single(sets[cell])
            once[UNITS[cell, unit_kind]] |= keep_if_single(sets[cell])
    has_empty_output = broadcast_scalar(0)
    for cell in range(CELLS):
        peer_singles = where(keep_if_single(sets[cell]), get_unit_union(twice, cell), get_unit_union(once, cell))
        sets[cell] &= ~(peer_singles | has_empty_input & ALL_DIGITS)
        has_empty_output |= sets[cell] == 0
    return has_empty_output


@jit_kernel
def compute_stage_1_or_2(grids: Grids, is_stage_2: bool, output: DigitSets) -> None:
    cells, sets = allocate_block(CELLS), allocate_block(CELLS)
    for start in range(0, len(grids), LANES):
        lane_count = load_lanes(grids, start, CELLS, cells)
        compute_stage_1(cells, sets)
        if is_stage_2:
            narrow_to_stage_2(sets)
        store_lanes(sets, lane_count, CELLS, output, start)


@jit_kernel
def narrow_to_stage_3(sets: DigitSets, trials: NDArray[np.uint16]) -> None:
    """Narrow the stage-1 `sets` to stage 3 in place. `trials` is scratch space for the cell and digit of each trial."""
    base_sets, trial_sets = allocate_block(CELLS), allocate_block(CELLS)
    for grid in range(len(sets)):
        trial_count = 0
        for cell in range(CELLS):
            base_sets[cell] = sets[grid, cell]
            digits = sets[grid, cell] & ALL_DIGITS
            while digits:
                trials[0, trial_count], trials[1, trial_count] = cell, digits & -digits
                digits &= digits - 1
                trial_count += 1
        for start in range(0, trial_count, LANES):
            lane_count = min(LANES, trial_count - start)
            for cell in range(CELLS):
                trial_sets[cell] = base_sets[cell]
            for lane in range(lane_count):
                cell, digit = trials[0, start + lane], trials[1, start + lane]
                trial_sets[cell, lane] = FILLED
                for peer in range(20):
                    trial_sets[PEERS[cell, peer], lane] &= ~digit
            failed_lanes = pack_lane_mask(narrow_to_stage_2(trial_sets)) & (1 << lane_count) - 1
            while failed_lanes:
                trial = start + find_lowest_bit(failed_lanes)
                sets[grid, trials[0, trial]] ^= trials[1, trial]
                failed_lanes &= failed_lanes - 1
