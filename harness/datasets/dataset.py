"""A split's rows, and the subsets and variants of them that a run is scored on."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.sudoku import CELLS, Grids
from sdlm.sudoku.hashing import Digests
from sdlm.sudoku.overlap import compute_class_ids, compute_puzzle_keys, find_indices
from sdlm.sudoku.rng import Keys, sample_permutations
from sdlm.sudoku.text import format_grids, parse_grids

from ..api.task import InputKind, RowMask

IN_DISTRIBUTION, OUT_OF_DISTRIBUTION, REVEALED, UNRATED = "in", "out", "revealed", "unrated"
SEEN_IN_TRAINING = "seen_in_training"  # a reason in `Dataset.exclusions`


class DatasetIdentity(msgspec.Struct, frozen=True):
    split: str
    content_sha256: str  # of the whole split
    row_count: int = msgspec.field(name="rows")  # of the scored rows
    rows_sha256: str  # of the scored rows, with their labels


@dataclass(frozen=True)
class Dataset:
    split: str
    source: str  # a description for tables
    input_kind: InputKind
    content_hash: str  # of `full_table`
    full_table: pa.Table  # the whole split
    table: pa.Table  # the scored rows: puzzle, solution, bucket, subrange, distribution, rating; or see `formulas`
    exclusions: dict[str, int] = field(default_factory=dict)  # row counts by reason
    validation_hash: str | None = None  # the content hash of the same release's validation split
    validation_path: Path | None = None  # its file, if it is present

    @cached_property
    def identity(self) -> DatasetIdentity:
        digest = hashlib.sha256()
        for batch in self.table.to_batches(4096):
            digest.update("".join(map(str, zip(*batch.to_pydict().values(), strict=True))).encode())
        return DatasetIdentity(self.split, self.content_hash, len(self.table), digest.hexdigest())

    def parse_column(self, column: str) -> Grids:
        return parse_grids(self.table[column])[0]

    def compute_class_ids(self) -> Digests:
        return compute_row_class_ids(self.table, self.input_kind)

    def compute_row_keys(self) -> Keys:
        """Return a random key for each row that depends only on its content."""
        if self.input_kind == "puzzle":
            return compute_puzzle_keys(self.parse_column("puzzle"))
        return self.compute_class_ids().view("<u8")[:, 0]

    def sample_rows(self, limit: int | None) -> Self:
        """Return `limit` rows, round-robin over buckets and their subranges. Smaller samples nest in larger ones."""
        if limit is not None and limit < 1:
            raise InputError(f"--limit must be at least 1, not {limit}.")
        if limit is None or limit >= len(self.table):
            return self
        buckets, subranges = (np.unique(self.table[name], return_inverse=True)[1] for name in ("bucket", "subrange"))
        rank_in_subrange = compute_group_ranks(subranges, np.argsort(self.compute_row_keys(), kind="stable"))
        rank_in_bucket = compute_group_ranks(buckets, np.lexsort((subranges, rank_in_subrange)))
        return replace(self, table=self.table.take(np.sort(np.lexsort((buckets, rank_in_bucket))[:limit])))

    def exclude_training_rows(self, trained_on: list[Digests]) -> Self:
        return self.split_training_rows(self.find_training_rows(trained_on))[0]

    def find_training_rows(self, trained_on: list[Digests]) -> RowMask:
        """Return a mask of the rows whose class id is in any of `trained_on`. None counts in the split `train`."""
        if not trained_on or self.split == "train":
            return np.zeros(len(self.table), np.bool_)
        class_ids = self.compute_class_ids()
        is_seen = np.any([find_indices(class_ids, training_ids) >= 0 for training_ids in trained_on], axis=0)
        if is_seen.all():
            subject = "The model was" if len(trained_on) == 1 else "These models were"
            rows = "the solution grid of every puzzle" if self.input_kind == "puzzle" else "every formula"
            raise InputError(f"{subject} trained on {rows} of {self.split}. Use other --data.")
        return np.asarray(is_seen)

    def split_training_rows(self, is_seen: RowMask) -> tuple[Self, Self | None]:
        """Return the rows outside the mask `is_seen`, and those in it if there are any."""
        if not is_seen.any():
            return self, None
        exclusions = self.exclusions | {SEEN_IN_TRAINING: int(is_seen.sum())}
        unseen_rows = replace(self, table=self.table.filter(~is_seen), exclusions=exclusions)
        return unseen_rows, replace(self, table=self.table.filter(is_seen))

    def relabel_distributions(self, training_ratings: list[int] | None) -> Self:
        """Return the rows with a bucket labeled in distribution if it has any of `training_ratings`."""
        if not training_ratings or self.input_kind != "puzzle":
            return self
        buckets, ratings = self.table["bucket"].to_numpy(), self.table["rating"].to_numpy().astype(int)
        is_trained = np.isin(buckets, np.unique(buckets[np.isin(ratings, training_ratings)]))
        labels = np.where(is_trained, IN_DISTRIBUTION, OUT_OF_DISTRIBUTION)
        column_index = self.table.column_names.index("distribution")
        return replace(self, table=self.table.set_column(column_index, "distribution", [labels]))

    def limit_empty_cells(self, empties: int | None) -> Self:
        """Return the puzzles with at most `empties` empty cells. All are then easy, so none is out of distribution."""
        if empties is None:
            return self
        puzzles = reveal_cells(self.parse_column("puzzle"), self.parse_column("solution"), empties)
        table = self.table.drop_columns(["puzzle", "distribution"]).add_column(0, "puzzle", format_grids(puzzles))
        return replace(self, table=table.append_column("distribution", pa.repeat(REVEALED, len(table))))


def compute_row_class_ids(table: pa.Table, input_kind: InputKind) -> Digests:
    """Return an id for each row that is equal for overlapping rows: of its solution's class, or of its formula."""
    if input_kind == "puzzle":
        solutions = table["solution"].combine_chunks().dictionary_encode()  # a symmetric grid is slow to classify
        return np.asarray(compute_class_ids(parse_grids(solutions.dictionary)[0])[solutions.indices.to_numpy()])
    return np.frombuffer(bytearray.fromhex("".join(table["digest"].to_pylist())), np.uint8).reshape(-1, 32)


def compute_group_ranks(group_ids: NDArray[np.intp], sort_order: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return each row's 0-based rank within its group under `sort_order`."""
    order = sort_order[np.argsort(group_ids[sort_order], kind="stable")]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(group_ids[order], group_ids[order])
    return ranks


def reveal_cells(puzzles: Grids, solutions: Grids, empties: int) -> Grids:
    """Return `puzzles` with cells filled from `solutions`, in an order keyed by the puzzle, until `empties` remain."""
    priorities = np.where(puzzles, CELLS, sample_permutations(compute_puzzle_keys(puzzles), CELLS))
    return np.asarray(solutions * ((priorities > np.sort(priorities)[:, empties - 1, None]) | (puzzles > 0)))
