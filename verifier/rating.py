"""The rating as DIFFICULTY.md defines it, one puzzle and one triad at a time. Sets of digits are 9-bit masks."""

import numpy as np
from numpy.typing import NDArray

from .grids import Grids
from .jit import jit_kernel
from .threads import SEARCH_BATCH_SIZE, run_in_batches

NOT_RATED = -1  # a rating that has not been computed

# A state has each cell's candidates, then for each band and layout the digits for which that layout is open.
State = NDArray[np.int16]
LAYOUTS_OFFSET, STATE_SIZE = 81, 81 + 6 * 6

ALL_DIGITS = 0b111111111
LAYOUTS = ((0, 1, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0), (0, 2, 1), (1, 0, 2))
POPCOUNT = np.array([digits.bit_count() for digits in range(512)], np.int8)


def _list_triad_indices(band: int, box: int, line: int) -> list[int]:
    """Return the state indices of a triad's three cells, the two layouts through it, and the four that avoid it."""
    grid_line, offsets = 3 * (band % 3) + line, range(3 * box, 3 * box + 3)
    cells = [9 * grid_line + offset if band < 3 else 9 * offset + grid_line for offset in offsets]
    layouts = sorted(range(6), key=lambda layout: LAYOUTS[layout][box] != line)
    return cells + [LAYOUTS_OFFSET + 6 * band + layout for layout in layouts]


TRIAD_INDICES = np.array([_list_triad_indices(*triad) for triad in np.ndindex(6, 3, 3)], np.uint8)


def rate_puzzles(puzzles: Grids) -> NDArray[np.int32]:
    """Return the number of decisions made before the first solution of each of `puzzles`."""
    ratings = np.empty(len(puzzles), np.int32)
    run_in_batches(_rate_batch, puzzles, ratings, batch_size=SEARCH_BATCH_SIZE)
    return ratings


def rate_puzzle(puzzle: Grids) -> int:
    """Return the rating of one `puzzle`, computed on the calling thread."""
    ratings = np.empty(1, np.int32)
    _rate_batch(puzzle.reshape(1, 81), ratings)
    return int(ratings[0])


@jit_kernel
def _rate_batch(puzzles: Grids, ratings: NDArray[np.int32]) -> None:
    stack = np.empty((55, STATE_SIZE), np.int16)  # each decision fixes one of 9 digits in one of 6 bands
    for row in range(len(puzzles)):
        for index in range(STATE_SIZE):
            is_clue = index < LAYOUTS_OFFSET and puzzles[row, index] > 0
            stack[0, index] = 1 << puzzles[row, index] - 1 if is_clue else ALL_DIGITS
        depth = decision_count = 0
        while depth >= 0:
            if not _propagate_constraints(stack[depth]):
                depth -= 1
            elif _branch_on_layout(stack[depth], stack[depth + 1]):
                decision_count += 1
                depth += 1
            else:
                break
        ratings[row] = decision_count


@jit_kernel
def _propagate_constraints(state: State) -> bool:
    """Apply the rules to every triad of `state` until a fixed point. Return False on a contradiction."""
    triad = unchanged_count = 0
    while unchanged_count < 54:
        indices = TRIAD_INDICES[triad]
        a, b, c = state[indices[0]], state[indices[1]], state[indices[2]]
        through = state[indices[3]] | state[indices[4]]
        avoiding = state[indices[5]] | state[indices[6]] | state[indices[7]] | state[indices[8]]
        singles = _get_single(a) | _get_single(b) | _get_single(c)
        possible = through & (a | b | c)
        required = possible & (~avoiding | singles)
        if POPCOUNT[possible] < 3 or POPCOUNT[required] > 3 or through | avoiding != ALL_DIGITS:
            return False
        required = possible if POPCOUNT[possible] == 3 else required
        possible = required if POPCOUNT[required] == 3 else possible

        new_a = _restrict_cell(a, b, c, possible, required)
        new_b = _restrict_cell(b, a, c, possible, required)
        new_c = _restrict_cell(c, a, b, possible, required)
        if (new_a == 0) | (new_b == 0) | (new_c == 0):
            return False
        state[indices[0]], state[indices[1]], state[indices[2]] = new_a, new_b, new_c
        for layout in range(3, 5):
            state[indices[layout]] &= possible
        for layout in range(5, 9):
            state[indices[layout]] &= ~required

        changes = a ^ new_a | b ^ new_b | c ^ new_c | through & ~possible | avoiding & required
        unchanged_count = 0 if changes else unchanged_count + 1
        triad = 0 if triad == 53 else triad + 1
    return True


@jit_kernel
def _get_single(digits: int) -> int:
    """Return `digits` if it has exactly one digit, else 0."""
    return digits if POPCOUNT[digits] == 1 else 0


@jit_kernel
def _restrict_cell(cell: int, second: int, third: int, possible: int, required: int) -> int:
    """Return the candidates left to `cell`, given its triad's other cells and digits: 0 if two digits need it."""
    forced = required & cell & ~(second | third)
    return _get_single(forced) if forced else cell & possible & ~(_get_single(second) | _get_single(third))


@jit_kernel
def _branch_on_layout(state: State, child: State) -> bool:
    """Assign the next layout to try in `child`, and close it in `state`. Return False if `state` is solved."""
    band_start, min_count = -1, 55
    for start in range(LAYOUTS_OFFSET, STATE_SIZE, 6):
        count = 0
        for layout in range(start, start + 6):
            count += POPCOUNT[state[layout]]
        if 9 < count < min_count:
            band_start, min_count = start, count
    if band_start < 0:
        return False

    digit_bit, min_count = 0, 5
    for digit in range(9):
        count = 0
        for layout in range(band_start, band_start + 6):
            count += state[layout] >> digit & 1
        if count > 1 and min(count, 4) < min_count:
            digit_bit, min_count = 1 << digit, min(count, 4)

    first_layout = band_start
    while not state[first_layout] & digit_bit:
        first_layout += 1
    for index in range(STATE_SIZE):
        child[index] = state[index]
    for layout in range(first_layout + 1, band_start + 6):
        child[layout] &= ~digit_bit
    state[first_layout] &= ~digit_bit
    return True
