"""Checks of which rows are the same in disguise."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
import pyarrow.compute as pc

from .equivalence import LEVELS
from .grids import Indices, Mask, first_alike, labels
from .release import Release
from .report import Fault, faults
from .rows import Rows


def overlap(release: Release) -> Iterator[Fault]:
    """Each row is reported once, at the closest level that applies."""
    rows = release.rows
    reported = np.zeros(len(rows.table), np.bool_)
    for level in LEVELS:
        first = first_alike(release.labels[level])
        repeats = first != np.arange(len(first))
        yield from _paired_faults(rows, f"rows that overlap another at the {level} level", first, repeats & ~reported)
        reported |= repeats
    rows.require_all(sound=True)


def class_ids(release: Release) -> Iterator[Fault]:
    rows = release.rows
    rows.require_columns("canonical_id", "solution_class_id")
    for column, level in (("canonical_id", "symmetry"), ("solution_class_id", "solution_grid")):
        is_hash = np.asarray(pc.match_substring_regex(rows.table[column], "^[0-9a-f]{64}$"), np.bool_)
        yield from rows.faults(f"rows whose {column} is not a SHA-256", ~is_hash)
        stored, true = labels(rows.table[column].combine_chunks()), release.labels[level]
        same_id, same_class = first_alike(stored), first_alike(true)
        merged = rows.sound & rows.sound[same_id] & (true != true[same_id])
        yield from _paired_faults(rows, f"rows that share a {column} and are not equivalent", same_id, merged)
        parted = stored != stored[same_class]
        yield from _paired_faults(rows, f"equivalent rows with different values of {column}", same_class, parted)
    rows.require_all(sound=True)


def audit_overlap(release: Release) -> Iterator[Fault]:
    stated, rows = release.audit["overlap"], release.rows
    rows.require_all(sound=True)
    pairs = Counter(frozenset((entry["a"], entry["b"])) for entry in stated)
    unstated = [
        f"{a} and {b}" for a, b in combinations_with_replacement(rows.splits, 2) if pairs[frozenset((a, b))] == 0
    ]
    yield from faults("pairs of splits that the audit omits", unstated)

    @cache  # an audit can repeat a pair any number of times
    def count(level: str, a: str, b: str) -> int:
        earlier, later = (release.labels[level][rows.splits[split]] for split in (a, b))
        return int((first_alike(later) != np.arange(len(later)) if a == b else np.isin(later, earlier)).sum())

    wrong = []
    for entry in stated:
        a, b = entry["a"], entry["b"]
        for level in LEVELS:
            true = count(level, a, b) if a in rows.splits and b in rows.splits else 0
            if entry[level] != true:
                wrong.append(f"{a} and {b}, {level}: {true:,} rows, not {entry[level]:,}")
    yield from faults("overlap that the audit misstates", wrong)


def _paired_faults(rows: Rows, problem: str, partners: Indices, wrong: Mask) -> list[Fault]:
    return rows.faults(problem, wrong, lambda row: f"with {rows.place(int(partners[row]))}")
