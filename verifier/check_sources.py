"""Checks of the release against the source files in raw/."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
import pyarrow.compute as pc

from .errors import NotCheckedError
from .grids import Indices, Mask
from .pool import SIDES, infer_side
from .release import GENERATED_COLLECTION, UPSTREAM_ROW_COUNTS, Release
from .report import Fault, make_faults


def check_source_files(release: Release) -> Iterator[Fault]:
    source, pool = release.manifest["source"], release.pool
    row_counts, is_valid = {name: len(rows) for name, rows in pool.file_ranges.items()}, pool.is_valid
    mismatches = [
        f"raw/{file['path']} has {row_counts[file['path']]:,} rows, not {file['rows']:,}"
        for file in source["files"]
        if row_counts[file["path"]] != file["rows"]
    ]
    yield from make_faults("source files with an incorrect row count in the manifest", mismatches)
    mostly_bad = [
        f"raw/{name}"
        for name, rows in pool.file_ranges.items()
        if 2 * is_valid[rows.start : rows.stop].sum() < len(rows)
    ]
    yield from make_faults("source files in which over half of the rows are bad", mostly_bad)

    is_generated = pc.unique(pool.source_column.filter(is_valid)).to_pylist() == [GENERATED_COLLECTION]
    kind = "generated" if is_generated else "upstream" if row_counts == UPSTREAM_ROW_COUNTS else "folder"
    if source["kind"] != kind:
        yield Fault(f"the source's kind is {kind}, but the manifest lists {source['kind']}")


def check_source_rows(release: Release) -> Iterator[Fault]:
    rows, pool = release.rows, release.pool
    has_source, indices = _resolve_source_rows(release)
    yield from rows.make_faults("rows whose source row does not exist", ~has_source)
    if has_source.any():
        ratings, expected_ratings = rows.get_column("official_rating"), pool.official_ratings[indices]
        is_unrated = ~(ratings >= 0) if release.is_foreign else np.isnan(ratings)
        masks = {
            "is bad or has another rating_type": ~pool.is_usable[indices],
            "has a different puzzle": (rows.puzzles != pool.puzzles[indices]).any(axis=1),
            "has a different solution": (rows.solutions != pool.solutions[indices]).any(axis=1),
            "has a different rating": (ratings != expected_ratings) & ~(is_unrated & np.isnan(expected_ratings)),
        }
        if release.is_native:
            collections = pool.resolve_collections(release.protocol, release.pool_subranges).take(indices)
            masks["has a different collection"] = rows.differs_from("source_collection", collections)
        for problem, mask in masks.items():
            yield from _make_source_faults(release, f"rows whose source row {problem}", has_source & mask)
    rows.require_all_readable()


def check_boundary(release: Release) -> Iterator[Fault]:
    rows = release.rows
    if release.is_foreign and not release.directory.has_path("raw"):
        yield from _check_boundary_by_file_name(release)
    has_source, indices = _resolve_source_rows(release)
    for side in SIDES if has_source.any() else ():
        is_crossing = has_source & rows.is_on_side(side) & ~release.pool.is_on_side(side)[indices]
        problem = f"rows of a {side}-side split whose source row is not on that side"
        yield from _make_source_faults(release, problem, is_crossing)
    rows.require_all_readable()
    if not (has_source & (rows.is_on_side("train") | rows.is_on_side("test"))).all():
        raise NotCheckedError("some rows have no source row, or are in a split of unknown side")


def _resolve_source_rows(release: Release) -> tuple[Mask, Indices]:
    """Return whether each row's source row exists, and its pool index (0 if it does not exist)."""
    indices = release.pool_indices
    has_source = indices >= 0
    if release.is_foreign:
        is_equal = (release.rows.puzzles[has_source] == release.pool.puzzles[indices[has_source]]).all(axis=1)
        if not is_equal.any():
            raise NotCheckedError("source_row_index follows another numbering")
    return has_source, np.maximum(indices, 0)


def _make_source_faults(release: Release, problem: str, mask: Mask) -> list[Fault]:
    """Return a fault for the rows in `mask`, whose examples also name their source row."""
    return release.rows.make_faults(problem, mask, lambda row: release.pool.format_location(release.pool_indices[row]))


def _check_boundary_by_file_name(release: Release) -> Iterator[Fault]:
    """Yield the faults that `source_file` shows without raw/: each of the public dataset's files has one side."""
    rows = release.rows
    files, indices = rows.factorize_column("source_file")
    file_sides = np.array([infer_side(file) or "" for file in files], str)[indices]
    for file_side, split_side in permutations(SIDES):
        is_crossing = (file_sides == file_side) & rows.is_on_side(split_side)
        yield from rows.make_faults(f"rows from a {file_side} file in a {split_side}-side split", is_crossing)
