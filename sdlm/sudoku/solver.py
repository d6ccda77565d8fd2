"""Solving, counting and rating, with 32 searches in lockstep: one for each vector lane.

All lanes run each propagation pass, one slice at a time. A lane that has reached a fixed point, a conflict or a
solution then takes its own next step, and a free lane loads the next puzzle. The rules reach the same fixed point in
any order, so no result depends on the batch or on the slice width.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError

from .grids import Grids, validate_grids
from .jit import jit_inline, jit_kernel, map_in_chunks
from .layouts import STATE_SIZE, States, decode_states, encode_puzzles, propagate_all_boxes
from .simd import (
    BIT_WEIGHT,
    LANES,
    SLICE_LANES,
    Block,
    Lanes,
    allocate_block,
    broadcast_to_slice,
    find_lowest_bit,
    get_slice,
    minimum,
    pack_lane_mask,
    weigh_bits,
    where,
)

MAX_DEPTH = 54  # a decision fixes one of 9 digits in one of 6 bands
NO_BAND = 0xFFFF


class Search(NamedTuple):
    solutions: Grids  # the first solution; all zeros if there is none
    counts: NDArray[np.int64]  # the number of solutions, up to the limit
    ratings: NDArray[np.int64]  # the number of decisions before the first solution; -1 if there is none


def search(puzzles: Grids, limit: int = 2) -> Search:
    """Return the solutions, solution counts and ratings of `puzzles`. Each search stops at `limit` solutions."""
    return run_search(puzzles, limit, needs_solutions=True)


def solve(puzzles: Grids) -> Grids:
    """Return a solution of each of `puzzles`, or all zeros if it has none."""
    return search(puzzles, 1).solutions


def count_solutions(puzzles: Grids, limit: int = 2) -> NDArray[np.int64]:
    """Return the number of solutions of each of `puzzles`, up to `limit`."""
    return run_search(puzzles, limit, needs_solutions=False).counts


def rate(puzzles: Grids) -> NDArray[np.int64]:
    """Return the number of decisions before the first solution of each of `puzzles`, or -1 if it has none."""
    return run_search(puzzles, 1, needs_solutions=False).ratings


def run_search(puzzles: Grids, limit: int, needs_solutions: bool) -> Search:
    """Return `search(puzzles, limit)`. The solutions are uninitialized unless `needs_solutions`."""
    puzzles = validate_grids(puzzles)
    if not (isinstance(limit, int | np.integer) and 1 <= limit < 2**63):
        raise InputError(f"`limit` must be an integer of at least 1, not {limit!r}.")
    result = Search(np.empty_like(puzzles), np.empty(len(puzzles), np.int64), np.empty(len(puzzles), np.int64))

    def process_chunk(rows: slice) -> None:
        solved_states, result.counts[rows], result.ratings[rows] = search_states(create_states(puzzles[rows]), limit)
        if needs_solutions:
            decode_states(solved_states, result.solutions[rows])

    map_in_chunks(process_chunk, len(puzzles))
    return result


def create_states(puzzles: Grids) -> States:
    states = np.empty((len(puzzles), STATE_SIZE), np.uint16)
    encode_puzzles(puzzles, states)
    return states


def search_states(states: States, limit: int) -> tuple[States, NDArray[np.int64], NDArray[np.int64]]:
    """Return the first solved state, the solution count up to `limit`, and the rating for each of `states`."""
    solved_states, counts, ratings = np.zeros_like(states), np.zeros(len(states), np.int64), np.full(len(states), -1)
    stack, lane_counters = np.empty((LANES, MAX_DEPTH, STATE_SIZE), np.uint16), np.zeros((3, LANES), np.int64)
    search_in_lockstep(states, int(limit), solved_states, counts, ratings, stack, *lane_counters)
    return solved_states, counts, ratings


@jit_inline
def count_open_layouts(state: Block) -> tuple[Lanes, Lanes]:
    """Return the weight of the open layouts, and the unsolved band with the fewest (the low three bits) or NO_BAND."""
    total, best_band = broadcast_to_slice(0), broadcast_to_slice(NO_BAND)
    for band in range(6):
        layout_count = broadcast_to_slice(0)
        for layout in range(6):
            layout_count += weigh_bits(state[6 * band + layout])
        total += layout_count
        best_band = minimum(best_band, where(layout_count > 9 * BIT_WEIGHT, layout_count << 3 | band, best_band))
    return total, best_band


@jit_inline
def propagate_slice(state: Block, previous_layout_count: Block, best_band: Block) -> tuple[int, int, int]:
    """Run one pass on a slice. Return masks of the lanes that need a decision, have a conflict, and are solved."""
    has_conflict = propagate_all_boxes(state)
    layout_count, best_band[0] = count_open_layouts(state)
    is_fixed_point = (layout_count == previous_layout_count[0]) & ~has_conflict
    # A lane whose state is about to be replaced needs at least two more passes.
    previous_layout_count[0] = layout_count & ~(is_fixed_point | has_conflict)
    fixed_lanes, complete_lanes = pack_lane_mask(is_fixed_point), pack_lane_mask(best_band[0] == NO_BAND)
    return fixed_lanes & ~complete_lanes, pack_lane_mask(has_conflict), fixed_lanes & complete_lanes


@jit_inline
def make_decision(state: Block, lane: int, band: int, stack: NDArray[np.uint16], depth: int) -> None:
    """Fix one digit of `band` to its first open layout, and store the state without that layout in `stack` at `depth`.

    The digit is the lowest with two open layouts, or else with three, or else with more.
    """
    start = 6 * band
    one = two = three = four = 0  # the digits with at least this many open layouts
    for index in range(start, start + 6):
        digits = state[index, lane]
        one, two, three, four = one | digits, two | one & digits, three | two & digits, four | three & digits
    digit = (two & ~three) or (three & ~four) or four
    digit &= -digit
    for index in range(STATE_SIZE):
        stack[lane, depth, index] = state[index, lane]
    fixed_digit = 0  # becomes `digit` after its first open layout
    for index in range(start, start + 6):
        digits = state[index, lane]
        state[index, lane] = digits & ~fixed_digit
        stack[lane, depth, index] = digits & ~(digit ^ fixed_digit)
        fixed_digit |= digits & digit


@jit_kernel
def search_in_lockstep(
    initial_states: States,
    limit: int,
    solved_states: States,
    counts: NDArray[np.int64],
    ratings: NDArray[np.int64],
    stack: NDArray[np.uint16],
    puzzle_indices: NDArray[np.int64],
    depths: NDArray[np.int64],
    decision_counts: NDArray[np.int64],
) -> None:
    """Fill `solved_states`, `counts` and `ratings`. The last four arguments are scratch space, indexed by lane."""
    state, previous_layout_count, best_band = allocate_block(STATE_SIZE), allocate_block(1), allocate_block(1)
    for index in range(STATE_SIZE):
        state[index] = 0
    previous_layout_count[0] = 0
    next_puzzle, busy_lanes, free_lanes = 0, 0, (1 << LANES) - 1
    while True:
        while free_lanes and next_puzzle < len(initial_states):
            lane = find_lowest_bit(free_lanes)
            free_lanes &= free_lanes - 1
            busy_lanes |= 1 << lane
            puzzle_indices[lane], depths[lane], decision_counts[lane] = next_puzzle, 0, 0
            for index in range(STATE_SIZE):
                state[index, lane] = initial_states[next_puzzle, index]
            next_puzzle += 1
        if not busy_lanes:
            return

        deciding_lanes = backtracking_lanes = solved_lanes = 0
        pending_lanes = busy_lanes
        while pending_lanes:
            index = find_lowest_bit(pending_lanes) // SLICE_LANES
            first_lane = index * SLICE_LANES
            slice_lanes = pending_lanes & (1 << SLICE_LANES) - 1 << first_lane
            pending_lanes ^= slice_lanes
            deciding, backtracking, solved = propagate_slice(
                get_slice(state, index), get_slice(previous_layout_count, index), get_slice(best_band, index)
            )
            deciding_lanes |= deciding << first_lane & slice_lanes
            backtracking_lanes |= backtracking << first_lane & slice_lanes
            solved_lanes |= solved << first_lane & slice_lanes

        while deciding_lanes:
            lane = find_lowest_bit(deciding_lanes)
            deciding_lanes &= deciding_lanes - 1
            make_decision(state, lane, best_band[0, lane] & 7, stack, depths[lane])
            depths[lane] += 1
            decision_counts[lane] += 1
        backtracking_lanes |= solved_lanes
        while solved_lanes:
            lane = find_lowest_bit(solved_lanes)
            solved_lanes &= solved_lanes - 1
            puzzle = puzzle_indices[lane]
            counts[puzzle] += 1
            if counts[puzzle] == 1:
                ratings[puzzle] = decision_counts[lane]
                for index in range(STATE_SIZE):
                    solved_states[puzzle, index] = state[index, lane]
            if counts[puzzle] == limit:
                depths[lane] = 0
        while backtracking_lanes:
            lane = find_lowest_bit(backtracking_lanes)
            backtracking_lanes &= backtracking_lanes - 1
            if depths[lane]:
                depths[lane] -= 1
                for index in range(STATE_SIZE):
                    state[index, lane] = stack[lane, depths[lane], index]
            else:
                free_lanes |= 1 << lane
        busy_lanes &= ~free_lanes
