"""Checks of the rows, the excluded rows and the audit's counts against a replay of the selection."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, zip_longest

import numpy as np

from .documents import Document
from .equivalence import OVERLAP_LEVELS, compute_overlap_labels
from .errors import NotCheckedError
from .grids import BAD_ROW_REASONS, VALID
from .protocol import SPLIT_SIDES
from .release import Release
from .report import Fault, make_faults
from .selection import FilledGroup
from .solver import has_unique_solution

MAX_AUDIT_EXAMPLES = 100


def check_selection(release: Release) -> Iterator[Fault]:
    groups, rows, pool_indices = release.selection.groups, release.rows, release.pool_indices
    shortfalls = [
        f"{filled.group}: {len(filled.rows):,} of {filled.group.quota:,}"
        for filled in groups
        if len(filled.rows) < filled.group.quota
    ]
    yield from make_faults("quotas that the sources cannot fill", shortfalls)
    is_unexpected, missing = np.ones(len(pool_indices), np.bool_), []
    for split, span in rows.split_slices.items():
        expected = np.array([row for filled in groups if filled.group.split == split for row in filled.rows], np.int64)
        is_unexpected[span] = ~np.isin(pool_indices[span], expected)
        missing_rows = expected[~np.isin(expected, pool_indices[span])]
        missing += [f"{release.pool.format_location(row)}, for {split}" for row in missing_rows]
    seed = release.manifest["seed"]
    yield from rows.make_faults(f"rows that seed {seed} does not select for their split", is_unexpected)
    yield from make_faults("selected rows that are not in the release", missing)
    rows.require_all_readable()


def check_mean_rating_skips(release: Release) -> Iterator[Fault]:
    skip_count = sum(entry["reason"] == "mean_rating" for entry in release.excluded_rows)
    raise NotCheckedError(f"the {skip_count:,} rows skipped for mean_rating depend on the builder's canonical form")


def check_excluded_rows(release: Release) -> Iterator[Fault]:
    entries = release.excluded_rows
    locations = [(entry["source_file"], entry["source_row_index"]) for entry in entries]
    unsorted = ["raw/{} row {}".format(*current) for previous, current in pairwise(locations) if current <= previous]
    yield from make_faults("entries that are duplicated or out of order", unsorted)

    pool, skipped_rows, duplicates = release.pool, release.selection.skipped_rows, _find_duplicates(release)
    listed = {pool.find_row(*location): entry for location, entry in zip(locations, entries, strict=True)}
    test_duplicates = {
        row
        for row, fields in duplicates.items()
        if SPLIT_SIDES[fields["kept_split"]] == "test" and not pool.is_ambiguous[row]
    }
    expected = {*np.flatnonzero(~pool.is_valid).tolist(), *skipped_rows, *test_duplicates}
    omitted = [pool.format_location(row) for row in sorted(expected - listed.keys())]
    yield from make_faults("source rows that should be listed", omitted)
    incorrect = [
        json.dumps(entry)
        for row, entry in listed.items()
        if row < 0 or not _is_correct_exclusion(release, row, entry, duplicates)
    ]
    yield from make_faults("incorrect entries", incorrect)


def check_audit_counts(release: Release) -> Iterator[Fault]:
    audit = release.audit
    yield from _compare_exclusion_counts(release, audit["exclusions"])
    entries = [entry for entry in audit["groups"] if entry.get("quota") != 0]
    mismatches = [
        f"{entry['subrange'] or entry['bucket']} in {entry['split']}" if entry else str(filled.group)
        for entry, filled in zip_longest(entries, release.selection.groups)
        if not (entry and filled and _is_correct_group(release, filled, entry))
    ]
    yield from make_faults("groups with an incorrect order, quota or strata in the audit", mismatches)


def _find_duplicates(release: Release) -> dict[int, Document]:
    """Return the expected fields of an `overlap` entry for each pool row that may have one.

    These are the skipped rows, and the train-side rows in a bucket whose solution grid is in a test split.
    """
    pool, fingerprints, split_by_row = release.pool, release.pool.fingerprints, release.selection.map_rows_to_splits()
    test_rows = [row for row, split in split_by_row.items() if SPLIT_SIDES[split] == "test"]
    is_candidate = np.isin(fingerprints, fingerprints[test_rows])
    is_candidate &= pool.is_on_side("train") & (release.pool_subranges >= 0)
    is_candidate[list(release.selection.skipped_rows)] = True
    selected_rows = np.array(list(split_by_row), np.int64)
    is_candidate[selected_rows] = False
    kept_rows = selected_rows[np.isin(fingerprints[selected_rows], fingerprints[is_candidate])]

    # The kept rows come first, so that the label of a solution grid is an index into `kept_rows`.
    rows = np.concatenate([kept_rows, np.flatnonzero(is_candidate)])
    labels = compute_overlap_labels(pool.puzzles[rows], pool.solutions[rows])
    duplicates = {}
    for index, (row, kept_index) in enumerate(zip(rows.tolist(), labels["solution_grid"].tolist(), strict=True)):
        if kept_index < len(kept_rows) <= index:
            kept_file, kept_row_index = pool.locate_row(int(kept_rows[kept_index]))
            duplicates[row] = {
                "level": next(level for level in OVERLAP_LEVELS if labels[level][index] == labels[level][kept_index]),
                "kept_split": split_by_row[kept_rows[kept_index]],
                "kept_file": kept_file,
                "kept_row_index": kept_row_index,
            }
    return duplicates


def _is_correct_exclusion(release: Release, row: int, entry: Document, duplicates: dict[int, Document]) -> bool:
    """Return whether `entry` gives a reason that applies to the pool row `row`. If several apply, any is accepted."""
    pool, is_skipped = release.pool, row in release.selection.skipped_rows
    if pool.validity_codes[row] != VALID:
        return bool(entry["reason"] == BAD_ROW_REASONS[pool.validity_codes[row]])
    match entry["reason"]:
        case "overlap":
            return bool(pool.is_ambiguous[row]) or (row in duplicates and duplicates[row].items() <= entry.items())
        case "several_solutions":
            return is_skipped and not has_unique_solution(pool.puzzles[row])
        case "mean_rating":
            return is_skipped and release.protocol.mean_rating_boundary is not None
        case "rating_mismatch":
            return row in release.selection.mismatched_rows
    return False


def _compare_exclusion_counts(release: Release, exclusions: Document) -> list[Fault]:
    """Return a fault if the audit's `exclusions` differ from excluded_rows.jsonl or, if unlisted, from the sources."""
    entries_by_reason = defaultdict(list)
    for entry in release.excluded_rows:
        entries_by_reason[entry["reason"]].append(entry)
    pool = release.pool
    has_bucket = release.pool_subranges >= 0
    counts = {reason: len(entries) for reason, entries in entries_by_reason.items()} | {
        "other_rating_type": (pool.is_valid & pool.has_other_rating_type).sum(),
        "no_bucket": (pool.is_usable & ~has_bucket).sum(),
        "no_side": (has_bucket & (pool.side_indices < 0)).sum(),
    }
    mismatches = []
    for reason in sorted(counts.keys() | exclusions.keys()):
        summary = exclusions.get(reason, {"rows": 0, "examples": []})
        if summary["rows"] != counts.get(reason, 0):
            mismatches.append(f"{reason}: {counts.get(reason, 0):,} rows, not {summary['rows']:,}")
        elif summary["examples"] != entries_by_reason[reason][:MAX_AUDIT_EXAMPLES]:
            mismatches.append(f"{reason}: the examples are not its first entries in excluded_rows.jsonl")
    return make_faults("incorrect exclusions in the audit", mismatches)


def _is_correct_group(release: Release, filled: FilledGroup, entry: Document) -> bool:
    """Return whether the audit's `entry` describes `filled`."""
    group = filled.group
    has_one_subrange = len(release.protocol.buckets[group.bucket]) <= 2  # it may then be named or null
    expected = {
        "split": group.split,
        "bucket": group.bucket,
        "subrange": None if has_one_subrange and entry["subrange"] is None else group.subrange,
        "quota": group.quota,
        "outside_strata": filled.outside_strata,
        "strata": filled.strata,
    }
    return expected.items() <= entry.items()
