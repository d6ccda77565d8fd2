"""Checks of overlap between rows, and of the ids and counts that record it."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
import pyarrow.compute as pc

from .equivalence import OVERLAP_LEVELS
from .grids import Indices, Mask, encode_labels, find_first_occurrences
from .release import Release
from .report import Fault, make_faults
from .rows import ReleaseRows


def check_overlap(release: Release) -> Iterator[Fault]:
    """Yield a fault for each level. A row is reported once, at the first level that applies."""
    rows = release.rows
    is_reported = np.zeros(len(rows.table), np.bool_)
    for level in OVERLAP_LEVELS:
        first_rows = find_first_occurrences(release.overlap_labels[level])
        is_duplicate = first_rows != np.arange(len(first_rows))
        problem = f"rows that overlap another at the {level} level"
        yield from _make_pair_faults(rows, problem, is_duplicate & ~is_reported, first_rows)
        is_reported |= is_duplicate
    rows.require_all_valid()


def check_class_ids(release: Release) -> Iterator[Fault]:
    rows = release.rows
    rows.require_columns("canonical_id", "solution_class_id")
    for column, level in (("canonical_id", "symmetry"), ("solution_class_id", "solution_grid")):
        is_hash = np.asarray(pc.match_substring_regex(rows.table[column], "^[0-9a-f]{64}$"), np.bool_)
        yield from rows.make_faults(f"rows whose {column} is not a SHA-256", ~is_hash)
        ids, classes = encode_labels(rows.table[column].combine_chunks()), release.overlap_labels[level]
        first_by_id, first_by_class = find_first_occurrences(ids), find_first_occurrences(classes)
        is_merged = rows.is_valid & rows.is_valid[first_by_id] & (classes != classes[first_by_id])
        yield from _make_pair_faults(rows, f"inequivalent rows with the same {column}", is_merged, first_by_id)
        is_separated = ids != ids[first_by_class]
        yield from _make_pair_faults(rows, f"equivalent rows with a different {column}", is_separated, first_by_class)
    rows.require_all_valid()


def check_audit_overlap(release: Release) -> Iterator[Fault]:
    entries, rows = release.audit["overlap"], release.rows
    rows.require_all_valid()
    spans, listed_pairs = rows.split_slices, {frozenset((entry["a"], entry["b"])) for entry in entries}
    omitted = [f"{a} and {b}" for a, b in combinations_with_replacement(spans, 2) if {a, b} not in listed_pairs]
    yield from make_faults("pairs of splits that the audit omits", omitted)

    @cache  # an audit can repeat a pair any number of times
    def count_overlap(level: str, a: str, b: str) -> int:
        a_labels, b_labels = (release.overlap_labels[level][spans[split]] for split in (a, b))
        if a == b:
            return int((find_first_occurrences(b_labels) != np.arange(len(b_labels))).sum())
        return int(np.isin(b_labels, a_labels).sum())

    mismatches = []
    for entry in entries:
        a, b = entry["a"], entry["b"]
        for level in OVERLAP_LEVELS:
            expected = count_overlap(level, a, b) if a in spans and b in spans else 0
            if entry[level] != expected:
                mismatches.append(f"{a} and {b}, {level}: {expected:,} rows, not {entry[level]:,}")
    yield from make_faults("incorrect overlap counts in the audit", mismatches)


def _make_pair_faults(rows: ReleaseRows, problem: str, mask: Mask, other_rows: Indices) -> list[Fault]:
    """Return a fault for the rows in `mask`, whose examples also name their entry in `other_rows`."""
    return rows.make_faults(problem, mask, lambda row: f"with {rows.format_location(int(other_rows[row]))}")
