"""The symmetries of Sudoku, and the rating averaged over them."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .forms import canonical
from .grids import CELLS, Grids, make_readonly_view, validate_grids, validate_per_grid_values
from .jit import jit_kernel, map_in_chunks
from .rng import Keys, create_keys, derive_keys, draw_bits, sample_integers, sample_permutations
from .solver import rate

RATING_SYMMETRY_COUNT = 16


class Symmetries(NamedTuple):
    cells: NDArray[np.uint8]  # (n, 81): the source index of each cell of the result
    digits: NDArray[np.uint8]  # (n, 10): the replacement of each digit; 0 stays 0


def sample_symmetries(keys: Keys) -> Symmetries:
    """Return a uniformly sampled symmetry for each of `keys`."""

    def sample_line_orders(purpose: str) -> NDArray[np.uint8]:
        orders = sample_permutations(draw_bits(derive_keys(keys, purpose), 4), 3)
        return (3 * orders[:, 0, :, None] + orders[:, 1:]).reshape(-1, 9).astype(np.uint8)

    rows, columns = sample_line_orders("rows")[:, :, None], sample_line_orders("columns")[:, None, :]
    is_transposed = sample_integers(derive_keys(keys, "transposed"), 2)[:, None, None] == 1
    cells = np.where(is_transposed, 9 * columns + rows, 9 * rows + columns).reshape(-1, CELLS)
    return Symmetries(cells, np.pad(sample_permutations(derive_keys(keys, "digits"), 9) + 1, ((0, 0), (1, 0))))


def transform_grids(grids: Grids, keys: Keys) -> Grids:
    """Return each of `grids` under the symmetry sampled from its key. Equal `keys` give equal symmetries."""
    grids = validate_grids(grids)
    symmetries = sample_symmetries(validate_per_grid_values(grids, keys, "keys", np.uint64))
    return np.take_along_axis(symmetries.digits, np.take_along_axis(grids, symmetries.cells, 1), 1)


def apply_all_symmetries(grids: Grids, symmetries: Symmetries) -> Grids:
    """Return each of `grids` under each of `symmetries`, grouped by grid."""
    output = np.empty((len(grids) * len(symmetries.cells), CELLS), np.uint8)
    write_transformed_grids(make_readonly_view(grids), symmetries.cells, symmetries.digits, output)
    return output


@jit_kernel
def write_transformed_grids(grids: Grids, cells: NDArray[np.uint8], digits: NDArray[np.uint8], output: Grids) -> None:
    for grid in range(len(grids)):
        for symmetry in range(len(cells)):
            for cell in range(CELLS):
                output[grid * len(cells) + symmetry, cell] = digits[symmetry, grids[grid, cells[symmetry, cell]]]


@cache
def get_rating_symmetries() -> Symmetries:
    return sample_symmetries(create_keys("mean_rating", range(RATING_SYMMETRY_COUNT)))


def mean_rating(puzzles: Grids, ratings: NDArray[np.int64] | None = None) -> NDArray[np.float64]:
    """Return the mean rating of each of `puzzles` over 16 fixed symmetries of its canonical form.

    Equivalent puzzles have equal means. A puzzle without a solution has -1. Pass `ratings` if they are already known.
    """
    puzzles = validate_grids(puzzles)
    ratings = rate(puzzles) if ratings is None else validate_per_grid_values(puzzles, ratings, "ratings", np.int64)
    means = ratings.astype(np.float64)
    nontrivial_rows = np.flatnonzero(means > 0)  # a rating of 0 is invariant under symmetries

    def process_chunk(chunk: slice) -> None:
        rows = nontrivial_rows[chunk]
        transformed = apply_all_symmetries(canonical(puzzles[rows]), get_rating_symmetries())
        means[rows] = rate(transformed).reshape(-1, RATING_SYMMETRY_COUNT).mean(axis=1)

    map_in_chunks(process_chunk, len(nontrivial_rows), 256)
    return means
