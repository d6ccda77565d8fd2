"""The solver's state and its propagation rules. docs/difficulty.md defines bands, layouts, triads and the rules.

A state is 36 digit sets: for each of the six bands and each of its six layouts, the digits for which that layout is
open. Cells need no state. A cell's candidates are the digits that both its row triad and its column triad may contain
(`possible`), and a digit that both must contain (`required`) is its only candidate.

Here a digit set has 1 to 5 in its low byte and 6 to 9 in its high byte, which `weigh_bits` requires.
"""

import numpy as np
from numpy.typing import NDArray

from .grids import CELLS, Grids, keep_if_single, load_lanes, store_lanes
from .jit import jit_inline, jit_kernel
from .simd import (
    BIT_WEIGHT,
    LANES,
    Block,
    Lanes,
    allocate_block,
    broadcast_scalar,
    broadcast_to_slice,
    count_bits,
    maximum,
    minimum,
    weigh_bits,
    where,
)

STATE_SIZE = 36
DIGIT_BITS = 0x0F1F
type States = NDArray[np.uint16]  # (n, 36)
type Digits = tuple[Lanes, Lanes]  # the possible and the required digits of a triad or a cell
type Triads = tuple[Digits, Digits, Digits]  # the three parallel triads of a box

LAYOUTS = np.array([(0, 1, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0), (0, 2, 1), (1, 0, 2)])  # [layout, box] -> line
TRIAD_LAYOUTS = np.argsort(LAYOUTS.T, kind="stable").reshape(3, 3, 2)  # [box, line] -> the two layouts through it
# Each triad has one of the first three layouts and one of the last three. [box, first layout] -> the other layout
PARTNER_LAYOUTS = np.array([sorted(pairs) for pairs in TRIAD_LAYOUTS.tolist()], np.uint8)[..., 1].copy()
# Boxes on a diagonal share no state, so the processor can overlap their instructions.
BOX_ORDER = np.array([(band, (band + diagonal) % 3) for diagonal in range(3) for band in range(3)], np.uint8)
TRIAD_WEIGHT = 3 * BIT_WEIGHT  # of a set of three digits


@jit_inline
def get_possible_digits(state: Block, band: int, box: int, line: int) -> Lanes:
    """Return the digits that have an open layout through the triad at `band`, `box` and `line`."""
    return state[6 * band + int(TRIAD_LAYOUTS[box, line, 0])] | state[6 * band + int(TRIAD_LAYOUTS[box, line, 1])]


@jit_inline
def restrict_triad(state: Block, band: int, box: int, line: int, digits: Lanes) -> None:
    """Close the layouts through a triad for all digits except `digits`."""
    state[6 * band + TRIAD_LAYOUTS[box, line, 0]] &= digits
    state[6 * band + TRIAD_LAYOUTS[box, line, 1]] &= digits


@jit_inline
def load_triads(state: Block, band: int, box: int) -> Triads:
    """Return the triads of `box` in `band`, in the order of their first layouts. The rules treat all three alike."""
    a = state[6 * band] | state[6 * band + int(PARTNER_LAYOUTS[box, 0])]
    b = state[6 * band + 1] | state[6 * band + int(PARTNER_LAYOUTS[box, 1])]
    c = state[6 * band + 2] | state[6 * band + int(PARTNER_LAYOUTS[box, 2])]
    return (a, a & ~(b | c)), (b, b & ~(a | c)), (c, c & ~(a | b))


@jit_inline
def compute_cell(row: Digits, column: Digits) -> Digits:
    """Return the digits of the cell where two triads cross. Two required digits leave it no possible one."""
    required = row[1] & column[1]
    open_digits = row[0] & column[0] & (required == 0)
    only_digit = keep_if_single(required | open_digits)
    return open_digits | only_digit, only_digit


@jit_inline
def merge_cells(triad: Digits, a: Digits, b: Digits, c: Digits) -> Digits:
    """Return `triad` with the possible digits of its cells `a`, `b` and `c`, and also their required digits."""
    return a[0] | b[0] | c[0], triad[1] | a[1] | b[1] | c[1]


@jit_inline
def find_minimum(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return minimum(minimum(a, b), c)


@jit_inline
def sweep_row(row: Digits, columns: Triads) -> tuple[Digits, tuple[Digits, Digits, Digits], Lanes]:
    """Return the triad `row` updated from its cells, those cells, and a value that is 0 if one has no digit."""
    a, b, c = compute_cell(row, columns[0]), compute_cell(row, columns[1]), compute_cell(row, columns[2])
    return merge_cells(row, a, b, c), (a, b, c), find_minimum(a[0], b[0], c[0])


@jit_inline
def apply_triad_size(triad: Digits) -> tuple[Digits, Lanes, Lanes]:
    """Return `triad` with both sets equal if either has three digits, and the weights of the sets before that."""
    possible, required = triad
    possible_weight, required_weight = weigh_bits(possible), weigh_bits(required)
    new_possible = where(required_weight == TRIAD_WEIGHT, required, possible)
    new_required = where(possible_weight == TRIAD_WEIGHT, possible, required)
    return (new_possible, new_required), possible_weight, required_weight


@jit_inline
def store_triad(state: Block, band: int, box: int, first_layout: int, digits: Lanes) -> None:
    state[6 * band + first_layout] &= digits
    state[6 * band + int(PARTNER_LAYOUTS[box, first_layout])] &= digits


@jit_inline
def store_triads(state: Block, band: int, box: int, triads: Triads) -> Lanes:
    """Restrict the `triads` of `box` in `band`. Return the lanes where one cannot contain exactly three digits."""
    a, possible_a, required_a = apply_triad_size(triads[0])
    b, possible_b, required_b = apply_triad_size(triads[1])
    c, possible_c, required_c = apply_triad_size(triads[2])
    store_triad(state, band, box, 0, a[0] & ~(b[1] | c[1]))
    store_triad(state, band, box, 1, b[0] & ~(a[1] | c[1]))
    store_triad(state, band, box, 2, c[0] & ~(a[1] | b[1]))
    has_too_few = find_minimum(possible_a, possible_b, possible_c) < TRIAD_WEIGHT
    return has_too_few | (maximum(maximum(required_a, required_b), required_c) > TRIAD_WEIGHT)


@jit_inline
def propagate_box(state: Block, band: int, stack: int) -> Lanes:
    """Apply the rules to the box where `band` and `stack` cross. Return the lanes with a conflict."""
    columns, rows = load_triads(state, 3 + stack, band), load_triads(state, band, stack)
    top, top_cells, top_minimum = sweep_row(rows[0], columns)
    middle, middle_cells, middle_minimum = sweep_row(rows[1], columns)
    bottom, bottom_cells, bottom_minimum = sweep_row(rows[2], columns)
    left = merge_cells(columns[0], top_cells[0], middle_cells[0], bottom_cells[0])
    center = merge_cells(columns[1], top_cells[1], middle_cells[1], bottom_cells[1])
    right = merge_cells(columns[2], top_cells[2], middle_cells[2], bottom_cells[2])
    has_conflict = find_minimum(top_minimum, middle_minimum, bottom_minimum) == 0
    has_conflict |= store_triads(state, 3 + stack, band, (left, center, right))
    return has_conflict | store_triads(state, band, stack, (top, middle, bottom))


@jit_inline
def propagate_all_boxes(state: Block) -> Lanes:
    """Apply the rules to every box of `state`, a slice, once. Return the lanes with a conflict."""
    has_conflict = broadcast_to_slice(0)
    for step in range(9):
        has_conflict |= propagate_box(state, int(BOX_ORDER[step, 0]), int(BOX_ORDER[step, 1]))
    placeable_digits = broadcast_to_slice(DIGIT_BITS)
    for band in range(6):
        band_digits = broadcast_to_slice(0)
        for layout in range(6):
            band_digits |= state[6 * band + layout]
        placeable_digits &= band_digits
    return has_conflict | (placeable_digits < DIGIT_BITS)


@jit_inline
def apply_clues(state: Block, band: int, box: int, line: int, clues: Lanes) -> None:
    """Remove a triad's `clues` from the two parallel triads of its box."""
    restrict_triad(state, band, box, (line + 1) % 3, ~clues)
    restrict_triad(state, band, box, (line + 2) % 3, ~clues)


@jit_kernel
def encode_puzzles(puzzles: Grids, states: States) -> None:
    """Write the initial state of each of `puzzles` to `states`."""
    cells, state = allocate_block(CELLS), allocate_block(STATE_SIZE)
    for start in range(0, len(puzzles), LANES):
        lane_count = load_lanes(puzzles, start, CELLS, cells)
        for cell in range(CELLS):
            gap = (cells[cell] > 5) & 3  # the unused bits between the digits 5 and 6
            cells[cell] = broadcast_scalar(1) << cells[cell] + gap >> 1
        for index in range(STATE_SIZE):
            state[index] = DIGIT_BITS
        for line in range(9):
            for box in range(3):
                left, top = 9 * line + 3 * box, 27 * box + line  # the first cells of a row triad and a column triad
                apply_clues(state, line // 3, box, line % 3, cells[left] | cells[left + 1] | cells[left + 2])
                apply_clues(state, 3 + line // 3, box, line % 3, cells[top] | cells[top + 9] | cells[top + 18])
        store_lanes(state, lane_count, STATE_SIZE, states, start)


@jit_kernel
def decode_states(states: States, grids: Grids) -> None:
    """Write to `grids` the digit of each cell that has one candidate in `states`, and 0 elsewhere."""
    cells, state = allocate_block(CELLS), allocate_block(STATE_SIZE)
    for start in range(0, len(states), LANES):
        lane_count = load_lanes(states, start, STATE_SIZE, state)
        for row in range(9):
            for column in range(9):
                row_digits = get_possible_digits(state, row // 3, column // 3, row % 3)
                digit = keep_if_single(row_digits & get_possible_digits(state, 3 + column // 3, row // 3, column % 3))
                cells[9 * row + column] = where(digit, count_bits(digit - 1 & DIGIT_BITS) + 1, digit)
        store_lanes(cells, lane_count, CELLS, grids, start)
