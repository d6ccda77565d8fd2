"""Selects the pool rows of each split by seeded stratified sampling. docs/building.md specifies the rules."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sdlm.errors import InputError
from sdlm.protocol import Protocol
from sdlm.sudoku import CELLS, mean_rating, search
from sdlm.sudoku.hashing import Digests, compute_sha256
from sdlm.sudoku.text import ZERO

from .groups import SIDES, Group, list_groups
from .pool import Indices, Pool
from .records import GroupRecord, StratumRecord

OVERLAP = "overlap"
RATING_MISMATCH = "rating_mismatch"
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 256, 16384


@dataclass
class Selection:
    """The state of selection. Rows are indices into the pool."""

    split_rows: dict[str, Indices] = field(default_factory=dict)
    skip_reasons: dict[int, str] = field(default_factory=dict)  # the first reason for each skipped row
    group_records: list[GroupRecord] = field(default_factory=list)
    rows_by_solution_class: dict[bytes, int] = field(default_factory=dict)  # every selected row


class Stratum(NamedTuple):
    subrange: str
    collection: str
    clue_count: int


class RowFilter:
    """Decides which rows `group` accepts, and records each decision in `selection`."""

    def __init__(self, group: Group, pool: Pool, protocol: Protocol, selection: Selection) -> None:
        self.pool, self.selection = pool, selection
        edges = protocol.buckets[group.bucket] or [0, 1]  # the unrated bucket requires a computed rating of 0
        self.ratings = range(edges[0], edges[-1])
        self.mean_rating_boundary = protocol.mean_rating_boundary
        # Tdoku's rating and sdlm's fall in different buckets for about 1 real row in 2,000. Such a row cannot be
        # distinguished from a false claim, so training splits accept none, except from upstream's files.
        allows_mismatches = group.side == "test" or pool.is_upstream
        self.mismatch_allowance = 1 + group.quota // 100 if allows_mismatches else 0

    def find_violations(self, rows: Indices) -> list[str]:
        """Return the skip reason of each of `rows` that does not depend on other rows, or "" if there is none."""
        puzzles = self.pool.solved.puzzles[rows]
        _, solution_counts, ratings = search(puzzles)
        violations = np.full(len(rows), "", object)
        violations[(ratings < self.ratings.start) | (ratings >= self.ratings.stop)] = RATING_MISMATCH
        if boundary := self.mean_rating_boundary:
            is_hard_bucket = self.ratings.start >= boundary
            violations[(mean_rating(puzzles, ratings) >= boundary) != is_hard_bucket] = "mean_rating"
        violations[solution_counts > 1] = "several_solutions"
        return list(violations)

    def try_accept(self, row: int, solution_class: bytes, violation: str) -> bool:
        """Select `row` and return True, or record why it is skipped. `violation` comes from `find_violations`."""
        selection = self.selection
        if solution_class in selection.rows_by_solution_class:
            if selection.rows_by_solution_class[solution_class] != row:
                selection.skip_reasons.setdefault(row, OVERLAP)
            return False
        if violation == RATING_MISMATCH and self.mismatch_allowance:
            self.mismatch_allowance -= 1
        elif violation:
            selection.skip_reasons.setdefault(row, violation)
            return False
        selection.rows_by_solution_class[solution_class] = row
        selection.skip_reasons.pop(row, None)  # an earlier group may have had no allowance left for it
        return True


def select_rows(pool: Pool, protocol: Protocol, seed: int) -> Selection:
    """Return the rows of `pool` that fill the quotas of `protocol`. No two share a solution class."""
    selection = Selection()
    candidate_cache = {}  # two splits use each side's rows
    for group in list_groups(protocol):
        key = group.side, group.subrange_indices
        if key not in candidate_cache:
            candidate_cache[key] = list_candidates(group, pool, seed)
        fill_group(group, candidate_cache[key], pool, protocol, selection)
    return selection


def list_candidates(group: Group, pool: Pool, seed: int) -> Indices:
    """Return the eligible rows of `group`, sorted by the SHA-256 of "{seed}:{puzzle}", then by file and row index."""
    is_member = pool.is_eligible & (pool.side_indices == SIDES.index(group.side))
    is_member &= group.subrange_indices[0] <= pool.subrange_indices
    is_member &= pool.subrange_indices <= group.subrange_indices[-1]
    rows = np.flatnonzero(is_member)
    return rows[argsort_digests(compute_sha256(pool.solved.puzzles[rows], f"{seed}:".encode(), ZERO))]


def argsort_digests(digests: Digests) -> Indices:
    """Return the stable sort order of `digests`. For speed, only ties in the first 8 bytes compare the others."""
    words = digests.view(">u8")
    prefixes = words[:, 0].astype(np.uint64)
    order = np.argsort(prefixes)
    equals_next = np.diff(prefixes[order]) == 0
    ties = np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))
    order[ties] = order[ties][np.lexsort((order[ties], *words[order[ties]].T[::-1]))]
    return order


def fill_group(group: Group, candidates: Indices, pool: Pool, protocol: Protocol, selection: Selection) -> None:
    """Add `group.quota` of `candidates` to `selection`: in proportion to the strata, then any shortfall from all."""
    check_candidate_count(group, len(candidates), pool, protocol)
    stratum_indices, strata = stratify_rows(candidates, pool, protocol)
    sizes = np.bincount(stratum_indices)
    shares = apportion_quota(group.quota, sizes)

    row_filter = RowFilter(group, pool, protocol, selection)
    accepted = scan_candidates(candidates, stratum_indices, shares, row_filter)
    shortfall = group.quota - len(accepted)
    accepted += scan_candidates(candidates, np.zeros_like(stratum_indices), np.array([shortfall]), row_filter)
    if len(accepted) < group.quota:
        criteria = describe_criteria(protocol, selection)
        raise create_quota_error(group, f"{len(candidates):,}, but only {len(accepted):,} with {criteria}")

    previous_rows = selection.split_rows.get(group.split, np.empty(0, np.intp))
    selection.split_rows[group.split] = np.append(previous_rows, candidates[accepted])
    accepted_counts = np.bincount(stratum_indices[accepted], minlength=len(strata))
    stratum_records = [
        StratumRecord(subrange=subrange, collection=collection, clues=clue_count, size=size, share=share, taken=count)
        for (subrange, collection, clue_count), size, share, count in zip(
            strata, sizes.tolist(), shares.tolist(), accepted_counts.tolist(), strict=True
        )
    ]
    selection.group_records.append(
        GroupRecord(
            split=group.split,
            bucket=group.bucket,
            subrange=group.subrange_name,
            quota=group.quota,
            outside_strata=shortfall,
            strata=stratum_records,
        )
    )


def stratify_rows(rows: Indices, pool: Pool, protocol: Protocol) -> tuple[Indices, list[Stratum]]:
    """Return the stratum index of each of `rows`, and the strata in ascending order."""
    subranges = protocol.subranges
    shape = len(subranges), len(pool.collection_names), CELLS + 1
    keys = np.ravel_multi_index(
        (pool.subrange_indices[rows], pool.collection_codes[rows], pool.clue_counts[rows]), shape
    )
    encoded_keys = pa.array(keys).dictionary_encode()  # hashing is many times faster than the sort in `np.unique`
    unique_keys, ranks = np.unique(encoded_keys.dictionary, return_inverse=True)
    return ranks[encoded_keys.indices], [
        Stratum(subranges[subrange_index].name, pool.collection_names[collection_code], int(clue_count))
        for subrange_index, collection_code, clue_count in zip(*np.unravel_index(unique_keys, shape), strict=True)
    ]


def apportion_quota(quota: int, sizes: Indices) -> Indices:
    """Return shares of `quota` in proportion to `sizes`, by largest remainder. Ties go to the lowest index."""
    shares, remainders = np.divmod(quota * sizes, sizes.sum())
    shares[np.argsort(-remainders, kind="stable")[: quota - shares.sum()]] += 1
    return np.asarray(shares)


def scan_candidates(candidates: Indices, stratum_indices: Indices, shares: Indices, row_filter: RowFilter) -> list[int]:
    """Offer `candidates` to `row_filter` in order, until each stratum has its share. Return the accepted indices."""
    remaining_shares, accepted = shares.tolist(), []
    # The solver runs on a batch at a time, so a larger batch wastes more work on strata that fill up within it.
    batch_size = min(max(int(shares.sum()) // 4, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
    for start in range(0, len(candidates), batch_size):
        if not any(remaining_shares):
            break
        indices = start + np.flatnonzero(np.array(remaining_shares)[stratum_indices[start : start + batch_size]])
        rows = candidates[indices]
        for index, row, stratum_index, solution_class, violation in zip(
            indices.tolist(),
            rows.tolist(),
            stratum_indices[indices].tolist(),
            row_filter.pool.solved.solution_classes[rows].view("V32").ravel().tolist(),
            row_filter.find_violations(rows),
            strict=True,
        ):
            if remaining_shares[stratum_index] and row_filter.try_accept(row, solution_class, violation):
                remaining_shares[stratum_index] -= 1
                accepted.append(index)
    return accepted


def check_candidate_count(group: Group, candidate_count: int, pool: Pool, protocol: Protocol) -> None:
    if candidate_count >= group.quota:
        return
    starts_at_zero = protocol.buckets[group.bucket][:1] == [0]
    if starts_at_zero and [] in protocol.buckets.values() and np.isnan(pool.claimed_ratings).all():
        raise InputError(
            f"The source has no ratings, so its puzzles with computed rating 0 go to the unrated bucket, and "
            f"{group.split} needs {group.name}. Add rated rows (`sdlm label` computes ratings), or pass a --protocol "
            "without an unrated bucket."
        )
    raise create_quota_error(group, f"{candidate_count:,}")


def describe_criteria(protocol: Protocol, selection: Selection) -> str:
    criteria = ["one solution", "an unused solution grid"]
    if RATING_MISMATCH in selection.skip_reasons.values():
        criteria.append("a correct rating (`sdlm label` computes ratings)")
    if protocol.mean_rating_boundary:
        criteria.append(f"a mean rating on the bucket's side of {protocol.mean_rating_boundary}")
    return f"{', '.join(criteria[:-1])} and {criteria[-1]}"


def create_quota_error(group: Group, available_rows: str) -> InputError:
    return InputError(
        f"{group.split} needs {group.quota:,} rows of {group.name}, and the source's {group.side} side has "
        f"{available_rows}. Add rows, or lower the quota with another --protocol."
    )
