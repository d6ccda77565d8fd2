"""The check of buckets against the verifier's own ratings. It needs no raw/ and trusts no stored rating."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .grids import Indices, Mask
from .protocol import Protocol, compute_mismatch_allowance
from .release import Release
from .report import Fault


def check_difficulty(release: Release) -> Iterator[Fault]:
    rows, ratings = release.rows, release.computed_ratings
    find_mismatches = _find_group_mismatches if release.uses_computed_ratings else _find_unfiltered_mismatches
    for problem, is_mismatch, allowance in find_mismatches(release):
        is_mismatch &= release.has_unique_solution
        if is_mismatch.sum() > allowance:
            problem += f", of which at most {allowance:,} are allowed" if allowance else ""
            yield from rows.make_faults(problem, is_mismatch, lambda row: f"computed rating {ratings[row]}")
    release.require_all_rated()


def _find_group_mismatches(release: Release) -> Iterator[tuple[str, Mask, int]]:
    """Yield a description, the mismatched rows and their allowance for each group of a format 2 release."""
    protocol, rows, ratings = release.protocol, release.rows, release.computed_ratings
    subranges = release.assign_row_subranges(protocol)
    is_unrated = np.isnan(rows.get_column("official_rating"))
    is_misplaced = is_unrated & (subranges != protocol.assign_subranges(rows.get_column("official_rating"), ratings))
    yield "unrated rows that are not in the subrange of their computed rating", is_misplaced, 0
    for group in protocol.iter_groups():
        bucket_ratings, indices = protocol.get_rating_range(group.bucket), group.subrange_indices
        in_group = rows.is_in_splits(group.split) & (subranges >= indices.start) & (subranges < indices.stop)
        is_mismatch = in_group & ~is_unrated & ((ratings < bucket_ratings.start) | (ratings >= bucket_ratings.stop))
        yield f"rows of {group} whose computed rating is outside the bucket", is_mismatch, release.get_allowance(group)


def _find_unfiltered_mismatches(release: Release) -> Iterator[tuple[str, Mask, int]]:
    """Yield the same for a format 1 or foreign release, whose selection ignored computed ratings.

    Its unrated bucket may have any puzzle that is easier than the held-out buckets. Official and computed ratings
    diverge only during a search, so there is no allowance for a hard puzzle that is unrated or rated 0.
    """
    protocol, rows, ratings = release.nominal_protocol, release.rows, release.computed_ratings
    official_ratings = rows.get_column("official_rating")
    official_buckets, computed_buckets = _find_buckets(protocol, official_ratings), _find_buckets(protocol, ratings)

    held_out = protocol.held_out_buckets
    min_held_out_rating = min((edge for bucket in held_out for edge in protocol.buckets[bucket]), default=np.inf)
    training_buckets = [index for index, bucket in enumerate(protocol.buckets) if bucket not in held_out]
    is_hard = (ratings >= max(min_held_out_rating, 1)) & ~np.isin(computed_buckets, training_buckets)
    is_hidden = is_hard & rows.is_on_side("train") & ~(official_ratings >= 1)
    yield "hard puzzles in train or validation that are unrated or rated 0", is_hidden, 0

    for split in rows.split_slices:
        is_rated = rows.is_in_splits(split) & (official_ratings >= 0)
        for index, bucket in enumerate([*protocol.buckets, "no bucket"]):
            in_bucket = is_rated & (official_buckets == index)
            problem = f"rows of {bucket} in {split} whose computed rating is outside the bucket"
            is_mismatch = in_bucket & (computed_buckets != index) & ~is_hidden
            yield problem, is_mismatch, compute_mismatch_allowance(int(in_bucket.sum()))


def _find_buckets(protocol: Protocol, ratings: NDArray[np.number]) -> Indices:
    """Return the index in `protocol.buckets` of each of `ratings`, or the number of buckets if it is in none."""
    indices = [index for index, subranges in enumerate(protocol.subrange_indices.values()) for _ in subranges]
    return np.array([*indices, len(protocol.buckets)])[protocol.find_subranges(ratings.astype(np.float64))]
