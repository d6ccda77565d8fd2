"""A replay of the selection on the source rows, as BUILDING.md defines it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .documents import Document
from .equivalence import are_equivalent_solutions
from .grids import Indices, Mask, hash_grids, to_binary_array
from .pool import SIDES, SourcePool
from .protocol import SPLIT_SIDES, Group, Protocol
from .rating import NOT_RATED, rate_puzzle
from .solver import has_unique_solution
from .threads import raise_if_cancelled


@dataclass(frozen=True)
class FilledGroup:
    """A group and the pool rows selected for it."""

    group: Group
    rows: list[int]
    outside_strata: int  # rows selected in the second pass
    strata: list[Document]  # in the format of audit.json


@dataclass(frozen=True)
class Selection:
    groups: list[FilledGroup]
    skipped_rows: set[int]
    mismatched_rows: set[int]  # skipped for their computed rating, even if a later group selected them

    def map_rows_to_splits(self) -> dict[int, str]:
        return {row: filled.group.split for filled in self.groups for row in filled.rows}


@dataclass(frozen=True)
class RatingRule:
    """Format 2's limit on rows whose computed rating is outside their bucket."""

    protocol: Protocol
    ratings: NDArray[np.int32]  # of each pool row, or NOT_RATED
    get_allowance: Callable[[Group], int]


class RowFilter:
    """Rejects a row that has several solutions, an accepted row's solution grid, or a rating that `rule` forbids.

    `is_known_unique` marks the pool rows that need no solving, and `blocked_rows` are always rejected.
    """

    def __init__(
        self, pool: SourcePool, is_known_unique: Mask, blocked_rows: set[int], rule: RatingRule | None = None
    ) -> None:
        self.skipped_rows: set[int] = set()
        self.mismatched_rows: set[int] = set()
        self._pool, self._is_known_unique, self._blocked_rows = pool, is_known_unique, blocked_rows
        self._rule, self._rating_range, self._allowance = rule, range(0), 0
        self._accepted_by_fingerprint: defaultdict[int, list[int]] = defaultdict(list)

    def start_group(self, group: Group) -> None:
        if self._rule:
            self._rating_range = self._rule.protocol.get_rating_range(group.bucket)
            self._allowance = self._rule.get_allowance(group)

    def try_accept(self, row: int) -> bool:
        """Return whether `row` is newly accepted, and record the decision."""
        raise_if_cancelled()
        pool = self._pool
        collisions, solutions = self._accepted_by_fingerprint[pool.fingerprints.item(row)], pool.solutions
        if row in collisions:
            return False
        if (
            row in self._blocked_rows
            or (collisions and any(are_equivalent_solutions(solutions[row], solutions[other]) for other in collisions))
            or not (self._is_known_unique[row] or has_unique_solution(pool.puzzles[row]))
        ):
            self.skipped_rows.add(row)
            return False
        if self._rule:
            rating = self._rule.ratings.item(row)
            if (rate_puzzle(pool.puzzles[row]) if rating == NOT_RATED else rating) not in self._rating_range:
                if not self._allowance:
                    self.skipped_rows.add(row)
                    self.mismatched_rows.add(row)
                    return False
                self._allowance -= 1
                self.skipped_rows.discard(row)  # an earlier group may have had no allowance left for it
        collisions.append(row)
        return True


def compute_seeded_order(pool: SourcePool, seed: int) -> Indices:
    """Return the rows of `pool` sorted by their hash under `seed`. The sort is stable, so pool order breaks ties."""
    return np.asarray(pc.sort_indices(to_binary_array(hash_grids(pool.puzzles, f"{seed}:".encode()))), np.int64)


def select_rows(
    pool: SourcePool, protocol: Protocol, subrange_indices: Indices, order: Indices, row_filter: RowFilter
) -> Selection:
    """Return the groups of `protocol`, filled with the rows of `pool` that `row_filter` accepts, visited in `order`.

    `subrange_indices` has each row's index into `protocol.subranges`, or -1 if the row cannot be selected.
    """
    stratum_indices, strata = _compute_strata(pool, protocol, subrange_indices)
    # Sorted by side and subrange, each group's rows are contiguous.
    side_offsets = pool.side_indices.astype(np.int64) * len(protocol.subranges)
    keys = np.where(subrange_indices < 0, -1, side_offsets + subrange_indices)[order]
    ranks = np.asarray(pc.sort_indices(keys), np.int64)
    keys, filled_groups = keys[ranks], []
    for group in protocol.iter_groups():
        raise_if_cancelled()
        offset, indices = SIDES.index(SPLIT_SIDES[group.split]) * len(protocol.subranges), group.subrange_indices
        start, stop = np.searchsorted(keys, [offset + indices.start, offset + indices.stop])
        filled_groups.append(_fill_group(group, order[np.sort(ranks[start:stop])], stratum_indices, strata, row_filter))
    return Selection(filled_groups, row_filter.skipped_rows, row_filter.mismatched_rows)


def apportion_quota(quota: int, sizes: list[int]) -> list[int]:
    """Return shares of `quota` proportional to `sizes`, by largest remainder, with ties to the lowest index."""
    total = sum(sizes)
    shares = [quota * size // total for size in sizes]
    by_remainder = sorted(range(len(sizes)), key=lambda index: -(quota * sizes[index] % total))
    for index in by_remainder[: quota - sum(shares)]:
        shares[index] += 1
    return shares


def _compute_strata(pool: SourcePool, protocol: Protocol, subrange_indices: Indices) -> tuple[Indices, list[Document]]:
    """Return each row's stratum index, and the strata sorted by subrange, collection and clue count."""
    collections = pool.resolve_collections(protocol, subrange_indices)
    names = sorted(pc.unique(collections).to_pylist())
    collection_indices = np.asarray(pc.index_in(collections, pa.array(names, pa.string())), np.int64)
    shape = (len(protocol.subranges), len(names) or 1, 82)
    keys = np.ravel_multi_index((subrange_indices, collection_indices, pool.clue_counts), shape, mode="clip")
    unique_keys = np.sort(pc.unique(pa.array(keys)))
    strata = [
        {"subrange": protocol.subranges[subrange].name, "collection": names[collection], "clues": clue_count}
        for subrange, collection, clue_count in np.transpose(np.unravel_index(unique_keys, shape)).tolist()
    ]
    return np.asarray(pc.index_in(keys, pa.array(unique_keys)), np.int64), strata


def _fill_group(
    group: Group, rows: Indices, stratum_indices: Indices, strata: list[Document], row_filter: RowFilter
) -> FilledGroup:
    """Return `group` filled from `rows`, in one pass that respects each stratum's share and one that does not."""
    row_filter.start_group(group)
    group_strata, sizes = (array.tolist() for array in np.unique(stratum_indices[rows], return_counts=True))
    shares = apportion_quota(group.quota, sizes)
    remaining, selected = dict(zip(group_strata, shares, strict=True)), []
    for row, stratum in zip(rows.data, stratum_indices[rows].data, strict=True):
        if remaining[stratum] and row_filter.try_accept(row):
            remaining[stratum] -= 1
            selected.append(row)

    first_pass_count = len(selected)
    for row in rows.data:
        if len(selected) == group.quota:
            break
        if row_filter.try_accept(row):
            selected.append(row)

    selected_counts = Counter(stratum_indices[selected].tolist())
    entries = [
        strata[stratum] | {"size": size, "share": share, "taken": selected_counts[stratum]}
        for stratum, size, share in zip(group_strata, sizes, shares, strict=True)
    ]
    return FilledGroup(group, selected, len(selected) - first_pass_count, entries)
