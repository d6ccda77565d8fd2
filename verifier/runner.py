"""The list of checks, and the conversion of each check's faults into a status."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from typing import NamedTuple

from . import check_difficulty as difficulty
from . import check_files as files
from . import check_overlap as overlap
from . import check_rows as rows
from . import check_selection as selection
from . import check_sources as sources
from .errors import InvalidFileError, NotCheckedError
from .release import Release
from .report import Check, Fault, Status, truncate_fault, truncate_text
from .threads import THREAD_COUNT, run_in_background


class CheckSpec(NamedTuple):
    name: str  # public: it appears in reports
    find_faults: Callable[[Release], Iterator[Fault]]  # raises NotCheckedError where it cannot continue
    claim: str


CHECKS = (
    CheckSpec("manifest", files.check_manifest, "the manifest lists the required files"),
    CheckSpec("paths", files.check_paths, "no path resolves outside the release"),
    CheckSpec("file_hashes", files.check_file_hashes, "the files outside raw/ have their listed sizes and hashes"),
    CheckSpec("raw_hashes", files.check_raw_hashes, "the files in raw/ have their listed sizes and hashes"),
    CheckSpec("unlisted_files", files.check_unlisted_files, "there is no unlisted data file, source file or script"),
    CheckSpec("schema", files.check_schema, "each split is Parquet with the format's columns"),
    CheckSpec("card", files.check_card, "the card lists exactly the splits"),
    CheckSpec("protocol", files.check_protocol, "the protocol is consistent and matches its name"),
    CheckSpec("content_hashes", files.check_content_hashes, "each split has its listed row count and content hash"),
    CheckSpec("validity", rows.check_validity, "solutions are valid grids and agree with the clues"),
    CheckSpec("unique_solutions", rows.check_unique_solutions, "each puzzle has exactly one solution"),
    CheckSpec("rating", rows.check_rating, "rating equals the computed rating"),
    CheckSpec("mean_rating", rows.check_mean_rating, "mean_rating equals the computed mean rating"),
    CheckSpec("ids", rows.check_ids, "ids are the hashes of their rows"),
    CheckSpec("order", rows.check_order, "rows are sorted by puzzle_id"),
    CheckSpec("split_labels", rows.check_split_labels, "release_split names the row's split"),
    CheckSpec("buckets", rows.check_buckets, "buckets follow from the stored ratings"),
    CheckSpec("difficulty", difficulty.check_difficulty, "buckets agree with the computed ratings"),
    CheckSpec("quotas", rows.check_quotas, "every quota and subrange share is met exactly"),
    CheckSpec("held_out", rows.check_held_out, "no held-out bucket is in train or validation"),
    CheckSpec("overlap", overlap.check_overlap, "no two rows overlap, at any of the four levels"),
    CheckSpec("class_ids", overlap.check_class_ids, "class ids are equal exactly for equivalent rows"),
    CheckSpec("audit_overlap", overlap.check_audit_overlap, "the audit's overlap counts are correct"),
    CheckSpec("source_files", sources.check_source_files, "the source has its listed kind and row counts"),
    CheckSpec("source_rows", sources.check_source_rows, "each row equals its source row"),
    CheckSpec("boundary", sources.check_boundary, "each row comes from its split's side of the source"),
    CheckSpec("selection", selection.check_selection, "the rows are those that the seed selects"),
    CheckSpec("excluded_rows", selection.check_excluded_rows, "the list of excluded rows is correct and complete"),
    CheckSpec("audit_counts", selection.check_audit_counts, "the audit's exclusions and strata are correct"),
)
# Runs only under a protocol with a mean_rating_boundary.
MEAN_RATING_SKIPS = CheckSpec(
    "mean_rating_skips", selection.check_mean_rating_skips, "the rows skipped for mean_rating are across the boundary"
)
# A foreign release may follow other conventions for these.
CONVENTION_CHECKS = {"card", "order"}


def run_checks(release: Release) -> tuple[Check, ...]:
    """Return the result of every check that applies to `release`, in report order."""
    specs = (*CHECKS, MEAN_RATING_SKIPS) if _has_mean_rating_boundary(release) else CHECKS
    reported_errors: set[InvalidFileError] = set()
    # Selection is the critical path. Started now, its Python code runs concurrently with the other checks' kernels.
    with run_in_background(lambda: release.selection) if THREAD_COUNT > 1 and release.is_native else nullcontext():
        return tuple(_run_check(spec, release, reported_errors) for spec in specs)


def _has_mean_rating_boundary(release: Release) -> bool:
    with suppress(NotCheckedError):
        return release.protocol.mean_rating_boundary is not None
    return False


def _run_check(spec: CheckSpec, release: Release, reported_errors: set[InvalidFileError]) -> Check:
    """Return the result of `spec`. An invalid file is a fault unless its error is already in `reported_errors`."""
    faults: list[Fault] = []
    reason = None
    try:
        for fault in spec.find_faults(release):
            faults.append(fault)
    except NotCheckedError as error:
        if isinstance(error, InvalidFileError) and error not in reported_errors:
            reported_errors.add(error)
            faults.append(Fault(str(error)))
        else:
            reason = str(error)
    if faults and release.is_foreign and spec.name in CONVENTION_CHECKS:
        faults, reason = [], f"not built by sdlm, and follows another convention: {faults[0].problem}"
    status = Status.FAILED if faults else Status.NOT_CHECKED if reason else Status.PASSED
    return Check(spec.name, spec.claim, status, tuple(map(truncate_fault, faults)), reason and truncate_text(reason))
