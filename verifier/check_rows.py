"""Checks of each row's columns, and of the row counts of each split and bucket."""

import re
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .errors import NotCheckedError
from .grids import BAD_ROW_REASONS, Grids, count_clues, hash_grids, normalize_digits
from .release import Release
from .report import Fault, make_faults


def check_validity(release: Release) -> Iterator[Fault]:
    rows = release.rows
    for code, reason in enumerate(BAD_ROW_REASONS):
        yield from rows.make_faults(f"rows with {reason}", rows.validity_codes == code)
    is_miscounted = rows.is_valid & rows.differs_from("clues", count_clues(rows.puzzles))
    yield from rows.make_faults("rows with an incorrect clue count", is_miscounted)
    rows.require_all_readable()


def check_unique_solutions(release: Release) -> Iterator[Fault]:
    rows = release.rows
    yield from rows.make_faults("puzzles with several solutions", rows.is_valid & ~release.has_unique_solution)
    rows.require_all_valid()


def check_rating(release: Release) -> Iterator[Fault]:
    rows, ratings = release.rows, release.computed_ratings
    rows.require_columns("rating")
    is_incorrect = release.has_unique_solution & rows.differs_from("rating", ratings)
    yield from rows.make_faults("rows with an incorrect rating", is_incorrect, lambda row: f"expected {ratings[row]}")
    release.require_all_rated()


def check_mean_rating(release: Release) -> Iterator[Fault]:
    release.rows.require_columns("mean_rating")
    raise NotCheckedError("it depends on the builder's canonical form")


def check_ids(release: Release) -> Iterator[Fault]:
    rows, is_valid = release.rows, release.rows.is_valid
    locations = zip(rows.table["source_file"].to_pylist(), rows.table["source_row_index"].to_pylist(), strict=True)
    expected_ids = {
        "example_id": [sha256(f"{file}:{index}".encode()).hexdigest() for file, index in locations],
        "puzzle_id": _compute_hex_digests(rows.puzzles[is_valid]),
        "digit_normalized_id": _compute_hex_digests(normalize_digits(rows.puzzles[is_valid], rows.solutions[is_valid])),
    }
    foreign_columns = []
    for column, expected in expected_ids.items():
        is_checked = is_valid | (column == "example_id")
        is_incorrect = is_checked.copy()
        actual = rows.table[column].filter(is_checked)
        is_incorrect[is_checked] = np.asarray(pc.not_equal(actual, pa.array(expected, pa.string())))
        if release.is_foreign and is_incorrect[is_checked].all():
            foreign_columns.append(column)
        else:
            yield from rows.make_faults(f"rows with an incorrect {column}", is_incorrect)
    rows.require_all_valid()
    if foreign_columns:
        raise NotCheckedError(f"computed by another scheme: {', '.join(foreign_columns)}")


def check_order(release: Release) -> Iterator[Fault]:
    rows = release.rows
    keys = rows.get_column("puzzle_id")
    is_out_of_order = np.zeros(len(keys), np.bool_)
    for span in rows.split_slices.values():
        is_out_of_order[span][1:] = keys[span][1:] < keys[span][:-1]
    yield from rows.make_faults("rows whose puzzle_id is less than the previous row's", is_out_of_order)
    rows.require_all_readable()


def check_split_labels(release: Release) -> Iterator[Fault]:
    rows = release.rows
    for split in rows.split_slices:
        is_mislabeled = rows.is_in_splits(split) & rows.differs_from("release_split", split)
        yield from rows.make_faults(f"rows of {split} with a different release_split", is_mislabeled)
    rows.require_all_readable()


def check_buckets(release: Release) -> Iterator[Fault]:
    rows = release.rows
    yield from _check_buckets_by_protocol(release) if release.is_native else _check_buckets_by_name(release)
    rows.require_all_readable()


def check_quotas(release: Release) -> Iterator[Fault]:
    protocol, rows, splits = release.protocol, release.rows, release.split_paths.keys()
    yield from make_faults("missing splits", sorted({group.split for group in protocol.iter_groups()} - splits))
    yield from make_faults("splits that are not in the protocol", sorted(splits - protocol.splits.keys()))
    subranges = release.assign_row_subranges(protocol)
    has_no_quota, mismatches = np.ones(len(subranges), np.bool_), []
    for split, span in rows.split_slices.items():
        counts = Counter(subranges[span].tolist())
        groups = [group for group in protocol.iter_groups() if group.split == split]
        has_no_quota[span] = ~np.isin(subranges[span], [index for group in groups for index in group.subrange_indices])
        for group in groups:
            if (row_count := sum(counts[index] for index in group.subrange_indices)) != group.quota:
                mismatches.append(f"{group}: {row_count:,} rows, not {group.quota:,}")
    yield from make_faults("quotas that are not met exactly", mismatches)
    yield from rows.make_faults("rows for which their split has no quota", has_no_quota)
    rows.require_all_readable()


def check_held_out(release: Release) -> Iterator[Fault]:
    protocol, rows = release.nominal_protocol, release.rows
    buckets = protocol.held_out_buckets
    subranges = [index for bucket in buckets for index in protocol.subrange_indices[bucket]]
    is_held_out = np.isin(release.assign_row_subranges(protocol), subranges)
    is_held_out |= np.asarray(pc.is_in(rows.table["difficulty_bucket"], pa.array(buckets, pa.string())), np.bool_)
    problem = "rows of a held-out bucket in train or validation"
    yield from rows.make_faults(problem, is_held_out & rows.is_on_side("train"))
    rows.require_all_readable()


def _compute_hex_digests(grids: Grids) -> list[str]:
    return hash_grids(grids).tobytes().hex(" ", 32).split()


def _check_buckets_by_protocol(release: Release) -> Iterator[Fault]:
    rows, protocol = release.rows, release.protocol
    ratings, indices = rows.get_column("official_rating"), release.assign_row_subranges(protocol)
    buckets = pa.array([subrange.bucket for subrange in protocol.subranges]).take(np.maximum(indices, 0))
    names = pa.array([subrange.name for subrange in protocol.subranges]).take(np.maximum(indices, 0))
    is_mislabeled = rows.differs_from("difficulty_bucket", buckets) | rows.differs_from("difficulty_subbucket", names)
    problem = "rows in the wrong bucket or subrange"
    yield from rows.make_faults(problem, (indices < 0) | is_mislabeled, lambda row: f"official_rating {ratings[row]:g}")
    if (boundary := protocol.mean_rating_boundary) is not None:
        bucket_edges = [protocol.buckets[subrange.bucket] for subrange in protocol.subranges]
        below = [index for index, edges in enumerate(bucket_edges) if edges and edges[-1] <= boundary]
        above = [index for index, edges in enumerate(bucket_edges) if edges and edges[0] >= boundary]
        is_mean_above = rows.get_column("mean_rating") >= boundary
        is_across = np.where(is_mean_above, np.isin(indices, below), np.isin(indices, above))
        yield from rows.make_faults("rows whose stored mean_rating is across the boundary from their bucket", is_across)


def _check_buckets_by_name(release: Release) -> Iterator[Fault]:
    """Yield the faults of a release without a protocol, in which a bucket name such as r1_4 gives the interval."""
    rows = release.rows
    names, indices = rows.factorize_column("difficulty_bucket")
    intervals = {name: interval for name in names if (interval := _parse_bucket_interval(name))}
    low, high = np.array([intervals.get(name, (-np.inf, np.inf)) for name in names]).reshape(-1, 2)[indices].T
    ratings = rows.get_column("official_rating")
    # A missing rating may be stored as -1. Outside the unrated bucket, the computed rating replaces it.
    effective_ratings = np.where(ratings >= 0, ratings, np.where(low >= 0, release.computed_ratings, -1))
    is_outside = (effective_ratings < low) | (effective_ratings >= high)
    yield from rows.make_faults("rows in the wrong bucket", is_outside, lambda row: f"official_rating {ratings[row]:g}")
    if unknown := [name for name in names if name not in intervals]:
        raise NotCheckedError(f"the rating interval of the bucket {unknown[0]} is unknown")


def _parse_bucket_interval(bucket: str) -> tuple[int, int] | None:
    """Return the half-open interval of ratings that the name `bucket` denotes (-1 is unrated), or None."""
    if match := re.fullmatch(r"r([0-9]{1,9})(?:_([0-9]{1,9}))?", bucket):
        return int(match[1]), int(match[2] or match[1]) + 1
    return (-1, 0) if bucket == "original" else None
