"""Random puzzle generation. Each puzzle is a pure function of its key; one that misses its target is dropped."""

import numpy as np
from numpy.typing import NDArray

from .clues import DigitCells, can_swap, locate_digits, remove_redundant_clues
from .grids import ALL_DIGITS, CELLS, Grids, get_box_index
from .jit import jit_kernel
from .lookahead import consistent_values
from .rng import Keys, create_keys, derive_keys, draw_bits, mix_bits, sample_integers, sample_permutations
from .rules import compute_clue_counts
from .simd import find_lowest_bit
from .solver import rate, run_search, solve
from .symmetry import apply_all_symmetries, mean_rating, sample_symmetries, transform_grids

EASY_CLUES = range(31, 37)
SEARCH_START_COUNT = 8  # the local search starts from the hardest of this many puzzles
SEARCH_STEP_COUNT = 40
MOVES_PER_STEP = 64
MIN_ACCEPTED_RATIO = 0.7  # of the new mean rating to the old; below 1, so that the search can leave a local maximum
ORIENTATION_COUNT = 256
ORIENTATIONS_PER_ROUND = 16


def generate_solutions(keys: Keys) -> Grids:
    """Return a random complete grid for each of `keys`."""
    grids = np.zeros((len(keys), CELLS), np.uint8)
    fill_grids_randomly(derive_keys(keys, "fill"), grids, np.empty(CELLS, np.int64), np.empty(27, np.int64))
    return transform_grids(grids, derive_keys(keys, "orient"))  # removes the positional bias of the fill order


@jit_kernel
def fill_grids_randomly(
    keys: Keys, grids: Grids, untried_digits: NDArray[np.int64], unit_digits: NDArray[np.int64]
) -> None:
    """Fill the empty `grids` by backtracking through the cells in order, trying each cell's digits in random order."""
    for index in range(len(grids)):
        key, grid = keys[index], grids[index]
        for unit in range(27):
            unit_digits[unit] = 0
        cell = 0
        while cell < CELLS:
            row, column, box = cell // 9, 9 + cell % 9, 18 + get_box_index(cell)
            previous_digit = 1 << grid[cell] >> 1
            if not previous_digit:
                untried_digits[cell] = ALL_DIGITS & ~(unit_digits[row] | unit_digits[column] | unit_digits[box])
            digit = 0
            while untried_digits[cell] and not digit:
                key = mix_bits(key)
                digit = untried_digits[cell] & 1 << np.int64(key % np.uint64(9))
            untried_digits[cell] ^= digit
            for unit in (row, column, box):
                unit_digits[unit] ^= previous_digit ^ digit
            grid[cell] = find_lowest_bit(digit) + 1 if digit else 0
            cell += 1 if digit else -1


def generate_easy_puzzles(keys: Keys) -> Grids:
    """Return at most one puzzle for each of `keys`, with 31 to 36 clues and solvable by naked singles.

    Whenever naked singles stall, one more clue is added.
    """
    solutions, cell_ranks = generate_solutions(keys), sample_permutations(derive_keys(keys, "clues"), CELLS)
    is_clue = cell_ranks < 27 + sample_integers(derive_keys(keys, "size"), 8)[:, None]
    is_known = is_clue.copy()
    while len(rows := np.flatnonzero(~is_known.all(axis=1))):
        is_single = np.bitwise_count(consistent_values(solutions[rows] * is_known[rows], 1)) == 1
        is_known[rows] |= is_single
        stalled_rows = rows[~is_single.any(axis=1)]
        cells = np.where(is_known[stalled_rows], CELLS, cell_ranks[stalled_rows]).argmin(axis=1)
        is_known[stalled_rows, cells] = is_clue[stalled_rows, cells] = True
    puzzles = solutions * is_clue
    return puzzles[np.isin(compute_clue_counts(puzzles), EASY_CLUES)]


def minimize_puzzles(puzzles: Grids, solutions: Grids, keys: Keys) -> Grids:
    """Return `puzzles` without redundant clues, which are removed in an order sampled from `keys`."""
    return remove_redundant_clues(puzzles, solutions, sample_permutations(derive_keys(keys, "removal"), CELLS))


def generate_minimal_puzzles(keys: Keys) -> Grids:
    """Return a minimal puzzle for each of `keys`."""
    solutions = generate_solutions(keys)
    return minimize_puzzles(solutions, solutions, keys)


def generate_hard_puzzles(keys: Keys, min_mean_rating: float) -> Grids:
    """Return at most one minimal puzzle for each of `keys`, with a mean rating of at least `min_mean_rating`.

    A local search changes the clues and keeps the solution.
    """
    initial_puzzles = generate_minimal_puzzles(draw_bits(keys, SEARCH_START_COUNT).ravel())
    means = mean_rating(initial_puzzles)
    hardest = find_group_maxima(np.arange(len(initial_puzzles)) // SEARCH_START_COUNT, means)
    puzzles, means = initial_puzzles[hardest], means[hardest]
    solutions = solve(puzzles)
    for step in range(SEARCH_STEP_COUNT):
        active = np.flatnonzero(means < min_mean_rating)
        move_keys = draw_bits(derive_keys(keys[active], f"step {step}"), MOVES_PER_STEP)
        neighbors, moves = sample_neighbors(puzzles[active], solutions[active], move_keys)
        parents, move_keys = active[moves // MOVES_PER_STEP], move_keys.ravel()[moves]
        _, counts, ratings = run_search(neighbors, 2, needs_solutions=False)
        candidates = np.flatnonzero((counts == 1) & (4 * ratings > means[parents]))  # one rating is cheaper than 16
        candidate_means = mean_rating(neighbors[candidates], ratings[candidates])
        best = find_group_maxima(parents[candidates], candidate_means)
        accepted = candidates[best][candidate_means[best] > MIN_ACCEPTED_RATIO * means[parents[candidates[best]]]]
        rows = parents[accepted]
        puzzles[rows] = minimize_puzzles(neighbors[accepted], solutions[rows], move_keys[accepted])
        means[rows] = mean_rating(puzzles[rows])
    return puzzles[means >= min_mean_rating]


def find_group_maxima(group_ids: NDArray[np.intp], values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the index of the largest of `values` in each group, in order of `group_ids`."""
    order = np.lexsort((-values, group_ids))
    return np.asarray(order[np.unique(group_ids[order], return_index=True)[1]])


def sample_neighbors(puzzles: Grids, solutions: Grids, keys: Keys) -> tuple[Grids, NDArray[np.intp]]:
    """Return, for each key in each puzzle's row of `keys`, a copy with one clue removed and up to three added.

    Copies in which a swap shows a second solution are omitted, so also return each one's index in `keys.ravel()`.
    """
    cell_keys = np.stack([keys, *(derive_keys(keys, purpose) for purpose in ("first", "second", "third"))], axis=2)
    clues_first, clue_counts = np.argsort(puzzles == 0, kind="stable"), compute_clue_counts(puzzles)
    neighbors, moves = np.empty((keys.size, CELLS), np.uint8), np.empty(keys.size, np.intp)
    count = write_neighbors(
        puzzles, solutions, locate_digits(solutions), clues_first, clue_counts, cell_keys, neighbors, moves
    )
    return neighbors[:count], moves[:count]


@jit_kernel
def write_neighbors(
    puzzles: Grids,
    solutions: Grids,
    digit_cells: DigitCells,
    clues_first: NDArray[np.intp],
    clue_counts: NDArray[np.uint8],
    cell_keys: Keys,
    neighbors: Grids,
    moves: NDArray[np.intp],
) -> int:
    """Fill `neighbors` and `moves`, and return their count. A move has a key for the removal, then each addition."""
    count = 0
    for row in range(len(puzzles)):
        clue_count, empty_count = np.uint64(clue_counts[row]), np.uint64(CELLS - clue_counts[row])
        for move in range(MOVES_PER_STEP):
            for cell in range(CELLS):
                neighbors[count, cell] = puzzles[row, cell]
            removed_cell = clues_first[row, cell_keys[row, move, 0] % clue_count]
            neighbors[count, removed_cell] = 0
            for addition in range(1, 4):
                cell = clues_first[row, clue_count + cell_keys[row, move, addition] % empty_count]
                neighbors[count, cell] = solutions[row, cell]
            moves[count] = MOVES_PER_STEP * row + move
            count += not can_swap(neighbors[count], solutions[row], digit_cells[row], removed_cell)
    return count


def orient_puzzles(puzzles: Grids, low: int, high: int) -> Grids:
    """Return each of `puzzles` under the first fixed symmetry that gives it a rating in [`low`, `high`), if any."""
    oriented, is_found = np.empty_like(puzzles), np.zeros(len(puzzles), np.bool_)
    for keys in create_keys("orientations", range(ORIENTATION_COUNT)).reshape(-1, ORIENTATIONS_PER_ROUND):
        rows = np.flatnonzero(~is_found)
        transformed = apply_all_symmetries(puzzles[rows], sample_symmetries(keys))
        ratings = rate(transformed)
        in_range = np.flatnonzero((low <= ratings) & (ratings < high))
        found, first_indices = np.unique(in_range // ORIENTATIONS_PER_ROUND, return_index=True)
        oriented[rows[found]], is_found[rows[found]] = transformed[in_range[first_indices]], True
    return oriented[is_found]
