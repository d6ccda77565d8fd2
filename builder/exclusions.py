"""Creates a release's audit records: the excluded source rows, and the overlap between splits."""

from collections import defaultdict
from itertools import combinations_with_replacement

import numpy as np

from sdlm.puzzles import PROBLEMS
from sdlm.release import TEST_SPLITS
from sdlm.sudoku.overlap import LEVELS, find_indices, find_overlap

from .groups import SIDES
from .pool import EXCLUSION_REASONS, OUT_OF_SCOPE_REASONS, Indices, Pool
from .records import ExcludedRow, ExclusionSummary, ReleaseAudit
from .selection import OVERLAP, Selection
from .splits import Split

MAX_EXAMPLES = 100  # per reason


def list_excluded_rows(pool: Pool, selection: Selection, splits: dict[str, Split]) -> list[ExcludedRow]:
    """Return a record, in pool order, for each row that is invalid, was skipped, or duplicates a test row."""
    invalid_rows = np.flatnonzero(~pool.is_valid).tolist()
    reasons = {row: PROBLEMS[pool.exclusion_codes[row]] for row in invalid_rows} | selection.skip_reasons
    reasons |= dict.fromkeys(find_test_duplicates(pool, splits).tolist(), OVERLAP)
    rows = np.array(sorted(reasons), np.intp)
    records = {
        row: ExcludedRow(source_file=file_name, source_row_index=row_index, reason=reasons[row])
        for row, (file_name, row_index) in zip(rows.tolist(), pool.locate_rows_by_name(rows), strict=True)
    }
    duplicate_rows = np.array([row for row in records if reasons[row] == OVERLAP], np.intp)
    duplicates = pool.solved.take(duplicate_rows)
    for split_name, split in splits.items():
        levels, matches = find_overlap(split.solved, duplicates)
        has_match = matches >= 0
        kept_locations = pool.locate_rows_by_name(split.pool_rows[matches[has_match]])
        for row, level, (file_name, row_index) in zip(
            duplicate_rows[has_match].tolist(), levels[has_match], kept_locations, strict=True
        ):
            records[row].update(
                {"level": LEVELS[level], "kept_split": split_name, "kept_file": file_name, "kept_row_index": row_index}
            )
    return list(records.values())


def find_test_duplicates(pool: Pool, splits: dict[str, Split]) -> Indices:
    """Return the training-side rows that share a solution class with a test row, even if selection never saw them."""
    test_classes = [split.solved.solution_classes for name, split in splits.items() if name in TEST_SPLITS]
    if not test_classes:
        return np.empty(0, np.intp)
    is_duplicate = find_indices(pool.solved.solution_classes, np.concatenate(test_classes)) >= 0
    return np.flatnonzero(is_duplicate & pool.is_eligible & (pool.side_indices == SIDES.index("train")))


def create_audit(
    pool: Pool, selection: Selection, splits: dict[str, Split], excluded_rows: list[ExcludedRow]
) -> ReleaseAudit:
    """Return the content of `metadata/audit.json`."""
    return {
        "overlap": [
            {"a": a, "b": b, **find_overlap(splits[a].solved, None if a == b else splits[b].solved).count_by_level()}
            for a, b in combinations_with_replacement(splits, 2)
        ],
        "exclusions": summarize_exclusions(pool, excluded_rows),
        "groups": selection.group_records,
    }


def summarize_exclusions(pool: Pool, excluded_rows: list[ExcludedRow]) -> dict[str, ExclusionSummary]:
    """Return the count and examples of each reason. Out-of-scope rows of `pool` are only counted."""
    records_by_reason = defaultdict(list)
    for record in excluded_rows:
        records_by_reason[record["reason"]].append(record)
    summaries = {
        reason: ExclusionSummary(rows=len(records), examples=records[:MAX_EXAMPLES])
        for reason, records in sorted(records_by_reason.items())
    }
    for reason in OUT_OF_SCOPE_REASONS:
        if row_count := int((pool.exclusion_codes == EXCLUSION_REASONS.index(reason)).sum()):
            summaries[reason] = ExclusionSummary(rows=row_count, examples=[])
    return summaries
