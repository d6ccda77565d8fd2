"""The splits of a release that training reads: `train` to learn from, and `validation` to score on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.sudoku import CELLS, Grids, rate
from sdlm.sudoku.hashing import Digests
from sdlm.sudoku.jit import jit_kernel, map_in_chunks
from sdlm.sudoku.rng import Keys, derive_keys, sample_integers
from sdlm.sudoku.symmetry import sample_symmetries

from ..datasets.dataset import Dataset
from ..datasets.loading import load_dataset

MAX_UNDERRATED_FRACTION = 1 / 250  # Sudoku Extreme's ratings differ from sdlm's for about 1 in 900 rows rated below 20


@dataclass(frozen=True)
class TrainingPuzzles:
    puzzles: Grids  # shuffled, so that every prefix is a uniform sample
    solutions: Grids
    ratings: list[int]  # the distinct ratings of `puzzles`, sorted
    train: Dataset
    validation: Dataset

    @classmethod
    def from_release(cls, release: str | Path) -> Self:
        """Load the directory or Hub dataset `release`. A single file is refused, because its split is not known."""
        if Path(release).is_file() or str(release) == "-":
            raise InputError(f"{release} is a file, and could be a test split. Pass a release as --data.")
        train, validation = (load_dataset(release, split) for split in ("train", "validation"))
        if train.input_kind != "puzzle":
            raise InputError(f"{release} is not a release. Run `sdlm build`, or pass a release as --data.")
        puzzles, ratings = train.parse_column("puzzle"), list_ratings(train)
        check_max_rating(puzzles, ratings[-1], release)
        order = np.argsort(derive_keys(train.compute_row_keys(), "pool"))
        return cls(puzzles[order], train.parse_column("solution")[order], ratings, train, validation)

    @cached_property
    def class_ids(self) -> Digests:
        """The class ids of the solutions."""
        return self.train.compute_class_ids()

    @property
    def content_hashes(self) -> dict[str, str]:
        return {"train": self.train.content_hash, "validation": self.validation.content_hash}

    def sample_puzzles(self, keys: Keys, augment: bool, pool_size: int | None = None) -> tuple[Grids, Grids]:
        """Return a puzzle and its solution for each of `keys`, from the first `pool_size` rows (default: all).

        With `augment`, a random symmetry is applied, except where the copy's rating is not one of `ratings`: such a
        copy would leak a harder bucket into training.
        """
        indices = sample_integers(derive_keys(keys, "row"), min(pool_size or len(self.puzzles), len(self.puzzles)))
        puzzles, solutions = self.puzzles[indices], self.solutions[indices]
        if augment:
            map_in_chunks(lambda rows: self.augment_rows(puzzles[rows], solutions[rows], keys[rows]), len(keys))
        return puzzles, solutions

    def augment_rows(self, puzzles: Grids, solutions: Grids, keys: Keys) -> None:
        """Replace each row in place with what `transform_grids` returns for it, if its rating is one of `ratings`."""
        symmetries, transformed = sample_symmetries(keys), np.empty((2, *puzzles.shape), np.uint8)
        write_transformed_rows(puzzles, *symmetries, transformed[0])
        write_transformed_rows(solutions, *symmetries, transformed[1])
        is_allowed = np.isin(rate(transformed[0]), self.ratings)
        puzzles[is_allowed], solutions[is_allowed] = transformed[:, is_allowed]


@jit_kernel
def write_transformed_rows(grids: Grids, cells: NDArray[np.uint8], digits: NDArray[np.uint8], output: Grids) -> None:
    for row in range(len(grids)):
        for cell in range(CELLS):
            output[row, cell] = digits[row, grids[row, cells[row, cell]]]


def list_ratings(dataset: Dataset) -> list[int]:
    """Return the distinct ratings of the rows of `dataset`, sorted."""
    ratings: list[int] = np.unique(dataset.table["rating"].to_numpy().astype(int)).tolist()
    return ratings


def check_max_rating(puzzles: Grids, max_rating: int, release: str | Path) -> None:
    """Raise InputError if more `puzzles` rate above `max_rating` than differences between rating programs explain.

    A checkpoint records the ratings that its release claims, and evaluation labels other buckets out of distribution.
    """
    computed_ratings = rate(puzzles)
    underrated_count = int((computed_ratings > max_rating).sum())
    if underrated_count > max(MAX_UNDERRATED_FRACTION * len(puzzles), 1):
        raise InputError(
            f"The train split of {release} claims ratings up to {max_rating}, but {underrated_count:,} of its puzzles "
            f"rate higher, up to {computed_ratings.max()}. Build the release again with `sdlm build`."
        )


def select_validation_rows(validation: Dataset, trained_on: Digests, limit: int | None) -> Dataset:
    """Return up to `limit` rows of `validation`, without those whose class id is in `trained_on`, like `sdlm eval`."""
    return validation.exclude_training_rows([trained_on]).sample_rows(limit)
