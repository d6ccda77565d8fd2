"""A release's contents and the values derived from them, each computed when a check first needs it."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Lock
from typing import Any, cast

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from . import documents, limits
from .directory import MANIFEST_PATH, ReleaseDirectory
from .documents import AUDIT_PATH, AUDIT_SCHEMA, Document
from .equivalence import compute_overlap_labels
from .errors import InvalidFileError, NotCheckedError, wrap_read_errors
from .grids import Indices, Mask
from .pool import SourcePool, read_pool
from .protocol import BUILTIN_PROTOCOLS, SPLIT_SIDES, Group, Protocol, compute_mismatch_allowance, read_protocol
from .rating import NOT_RATED, rate_puzzles
from .report import truncate_text
from .rows import ReleaseRows, read_rows
from .selection import RatingRule, RowFilter, Selection, compute_seeded_order, select_rows
from .solver import solve_puzzles

GENERATED_COLLECTION = "sdlm-generated"
SPLIT_REPORT_ORDER = ("train", "validation", "test", "test_ood_confirm")
UPSTREAM_ROW_COUNTS = {
    "sudoku_train.csv": 100_000,
    "sudoku_test.csv": 1_000,
    "processed/sudoku_extreme_train_r0.csv": 553_009,
    "processed/sudoku_extreme_train_r1_4.csv": 529_736,
    "processed/sudoku_extreme_test_r0.csv": 61_127,
    "processed/sudoku_extreme_test_r1_4.csv": 58_717,
    "processed/sudoku_extreme_test_r5_19.csv": 111_831,
}


class lazy_property[Value]:
    """A thread-safe `cached_property` that also caches an exception, and raises it again on every access."""

    def __init__(self, compute_value: Callable[[Release], Value]) -> None:
        self.compute_value = compute_value

    def __get__(self, release: Release, owner: type | None = None) -> Value:
        with release.lock:
            is_first_access = self not in release.futures
            future = release.futures.setdefault(self, Future())
        if is_first_access:
            try:
                future.set_result(self.compute_value(release))
            except BaseException as error:
                future.set_exception(error)
        return cast(Value, future.result())


class Release:
    """A release that is native (built by sdlm) or foreign. An unavailable property raises `NotCheckedError`."""

    def __init__(self, directory: ReleaseDirectory) -> None:
        self.directory = directory
        self.lock = Lock()
        self.futures: dict[object, Future[Any]] = {}
        self.is_native = self.is_foreign = False  # both stay False if the manifest is invalid
        with suppress(InvalidFileError):
            self.is_native = self._optional_manifest is not None
            self.is_foreign = not self.is_native

    @lazy_property
    def _optional_manifest(self) -> Document | None:
        return documents.read_manifest(self.directory)

    @property
    def manifest(self) -> Document:
        if self._optional_manifest is None:
            raise NotCheckedError("the release has no sdlm manifest")
        return self._optional_manifest

    @property
    def uses_computed_ratings(self) -> bool:
        """Whether selection bucketed unrated rows by their computed rating and skipped mismatches: format 2 onward."""
        return self.is_native and self.manifest["format_version"] >= 2

    @lazy_property
    def split_paths(self) -> dict[str, str]:
        if self.is_native:
            paths = {split: entry["path"] for split, entry in self.manifest["splits"].items()}
        else:
            names = [name for name in self.directory.list_files("data") if name.endswith(".parquet")]
            paths = {name.removeprefix("data/").removesuffix(".parquet"): name for name in names}
        with wrap_read_errors(MANIFEST_PATH if self.is_native else "data/"):
            limits.MAX_SPLITS.enforce_on(len(paths))
        return {split: paths[split] for split in SPLIT_REPORT_ORDER if split in paths} | paths

    @lazy_property
    def protocol(self) -> Protocol:
        self.require_native()
        return read_protocol(self.directory)

    @property
    def nominal_protocol(self) -> Protocol:
        """The built-in protocol of the same name, else `protocol`. A foreign release follows `standard`."""
        if self.is_foreign:
            return BUILTIN_PROTOCOLS["standard"]
        return BUILTIN_PROTOCOLS.get(self.protocol.name, self.protocol)

    @lazy_property
    def audit(self) -> Document:
        return documents.read_document(self.directory, AUDIT_PATH, AUDIT_SCHEMA, self._compute_audit_limit())

    @lazy_property
    def excluded_rows(self) -> list[Document]:
        return documents.read_excluded_rows(self.directory, self._compute_audit_limit())

    @lazy_property
    def rows(self) -> ReleaseRows:
        if not self.split_paths:
            raise InvalidFileError("the release has no split")
        return read_rows(self.directory, self.split_paths, is_native=self.is_native)

    @lazy_property
    def has_unique_solution(self) -> Mask:
        """Whether each row is valid and has exactly one solution."""
        is_unique = self.rows.is_valid
        is_unique[is_unique] = solve_puzzles(self.rows.puzzles[is_unique])[0] == 1
        return is_unique

    @lazy_property
    def computed_ratings(self) -> NDArray[np.int32]:
        """The verifier's own rating of each row, or `NOT_RATED` if the row does not have exactly one solution."""
        ratings = np.full(len(self.has_unique_solution), NOT_RATED, np.int32)
        ratings[self.has_unique_solution] = rate_puzzles(self.rows.puzzles[self.has_unique_solution])
        return ratings

    @lazy_property
    def overlap_labels(self) -> dict[str, Indices]:
        """By level, labels that are equal for rows that overlap. Each invalid row has a unique label."""
        is_valid = self.rows.is_valid
        valid_labels = compute_overlap_labels(self.rows.puzzles[is_valid], self.rows.solutions[is_valid])
        labels = {level: -1 - np.arange(len(is_valid)) for level in valid_labels}
        for level in valid_labels:
            labels[level][is_valid] = valid_labels[level]
        return labels

    @lazy_property
    def pool(self) -> SourcePool:
        self.require_raw()
        if self.is_native:
            return read_pool(self.directory, {file["path"] for file in self.manifest["source"]["files"]})
        names = pc.unique(self.rows.table["source_file"]).to_pylist()
        if not set(self.directory.list_files("raw")) & {f"raw/{name}" for name in names}:
            raise NotCheckedError("source_file does not name the files in raw/")
        return read_pool(self.directory, names)

    @lazy_property
    def pool_indices(self) -> Indices:
        """The pool row that each row's `source_file` and `source_row_index` refer to, or -1."""
        pool, table = self.pool, self.rows.table
        files, indices = table["source_file"].to_pylist(), table["source_row_index"].to_pylist()
        return np.fromiter(map(pool.find_row, files, indices, strict=True), int)

    @lazy_property
    def pool_ratings(self) -> NDArray[np.int32]:
        """The computed rating of each pool row that is unrated or in the release, and `NOT_RATED` for the others."""
        pool, rows = self.pool, self._solved_source_rows
        ratings = np.full(len(pool.puzzles), NOT_RATED, np.int32)
        ratings[self.pool_indices[rows]] = self.computed_ratings[rows]
        is_pending = pool.is_usable & np.isnan(pool.official_ratings) & (ratings == NOT_RATED)
        ratings[is_pending] = rate_puzzles(pool.puzzles[is_pending])
        return ratings

    @lazy_property
    def pool_subranges(self) -> Indices:
        """Each pool row's index into the protocol's subranges, or -1 if it is unusable or in no bucket."""
        protocol, pool = self.protocol, self.pool
        if self.uses_computed_ratings:
            return np.where(pool.is_usable, protocol.assign_subranges(pool.official_ratings, self.pool_ratings), -1)
        return np.where(pool.is_usable, protocol.find_subranges(pool.official_ratings), -1)

    @lazy_property
    def selection(self) -> Selection:
        protocol, pool = self.protocol, self.pool
        order = compute_seeded_order(pool, self.manifest["seed"])
        is_known_unique = np.zeros(len(pool.puzzles), np.bool_)
        is_known_unique[self.pool_indices[self._solved_source_rows]] = True
        rule = RatingRule(protocol, self.pool_ratings, self.get_allowance) if self.uses_computed_ratings else None
        row_filter = RowFilter(pool, is_known_unique, self._find_mean_rating_skips(), rule)
        return select_rows(pool, protocol, self.pool_subranges, order, row_filter)

    @lazy_property
    def _solved_source_rows(self) -> Indices:
        """The rows that have one solution and their source row's puzzle, whose results the pool can reuse."""
        rows = np.flatnonzero(self.has_unique_solution & (self.pool_indices >= 0))
        return rows.compress((self.rows.puzzles[rows] == self.pool.puzzles[self.pool_indices[rows]]).all(axis=1))

    def get_allowance(self, group: Group) -> int:
        """Return how many rows format 2 lets `group` select although their computed rating is outside its bucket."""
        is_upstream = {file["path"]: file["rows"] for file in self.manifest["source"]["files"]} == UPSTREAM_ROW_COUNTS
        return compute_mismatch_allowance(group.quota) if is_upstream or SPLIT_SIDES[group.split] == "test" else 0

    def assign_row_subranges(self, protocol: Protocol) -> Indices:
        """Return the index into `protocol.subranges` that each row's stored ratings give it, or -1 for none."""
        official_ratings = self.rows.get_column("official_rating")
        if self.uses_computed_ratings:
            return protocol.assign_subranges(official_ratings, self.rows.get_column("rating"))
        return protocol.find_subranges(official_ratings)

    def count_rows(self) -> dict[str, int]:
        """Return the row count of each readable split."""
        with suppress(NotCheckedError):
            return {split: span.stop - span.start for split, span in self.rows.split_slices.items()}
        return {}

    def describe_source(self) -> str:
        """Return the manifest's description of the source, or a notice if the manifest or the rows are generated."""
        source = {"kind": "unknown", "description": "no usable sdlm manifest"}
        if self.is_native:
            source = self.manifest["source"]
        collections = pc.unique(self.rows.table["source_collection"]).to_pylist() if self.count_rows() else []
        if source["kind"] == "generated" or collections == [GENERATED_COLLECTION]:
            return "generated puzzles; scores on them are not comparable with scores on upstream's"
        return truncate_text(f"{source['kind']}: {source['description']}")

    def require_native(self) -> None:
        if not self.is_native:
            raise NotCheckedError("the release has no usable sdlm manifest")

    def require_raw(self) -> None:
        if not self.directory.has_path("raw"):
            raise NotCheckedError("the release has no raw/ directory")

    def require_all_rated(self) -> None:
        """Raise `NotCheckedError` unless every row of every split has a computed rating."""
        self.rows.require_all_readable()
        if not self.has_unique_solution.all():
            raise NotCheckedError("some rows do not have exactly one solution")

    def _compute_audit_limit(self) -> limits.Limit:
        self.require_native()
        return limits.compute_audit_limit(documents.count_source_rows(self.manifest))

    def _find_mean_rating_skips(self) -> set[int]:
        if self.protocol.mean_rating_boundary is None:
            return set()
        entries = (entry for entry in self.excluded_rows if entry["reason"] == "mean_rating")
        return {self.pool.find_row(entry["source_file"], entry["source_row_index"]) for entry in entries}
