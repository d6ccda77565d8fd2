"""The zero-shot protocol: which configurations were selected on which rows, and which have seen which rows.

Two splits overlap if they share a solution grid up to symmetry, or a formula. That holds under any file name, order or
subset, and a configuration that saw one split has seen every split that overlaps it.
"""

import uuid
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from filelock import FileLock

from sdlm.atomic import write_json

from ..api.spec import PolicySpec, hash_json
from ..datasets.dataset import Dataset, compute_row_class_ids
from ..datasets.loading import load_dataset
from . import ledger_files
from .ledger_files import WHOLE_SPLIT, SeenEntry, SelectionEntry, SelectionSummary, read_entries, read_row_ids

OPEN_SPLITS = ("train", "validation")  # runs on these are recorded, but have no status
RUNS_DIRECTORY_ID_FILE = ".id"


class LedgerStatus(msgspec.Struct, frozen=True):
    selected: bool  # on validation, before the configuration first saw any of the split's rows
    configurations_seen: int  # that have seen any of the split's rows, including this one


def record_evaluation(spec: PolicySpec[Any], dataset: Dataset) -> SeenEntry:
    """Record that `spec` is about to see `dataset`, and return the entry of the first time that it did."""
    record_rows(dataset)
    for entry in read_entries(SeenEntry, {dataset.content_hash}):
        if entry.key == spec.key:
            return entry
    selection = find_prior_selection(spec.key, dataset)
    entry = SeenEntry(
        policy_name=spec.name,
        key=spec.key,
        options=spec.options,
        is_selected=selection is not None,
        selection=selection.selection if selection else None,
    )
    ledger_files.write_entry(dataset.content_hash, spec.key, entry)
    return entry


def record_selection(
    winners: list[PolicySpec[Any]],
    candidates: list[PolicySpec[Any]],
    dataset: Dataset,
    row_count: int,
    runs_dir: Path,
    given_name: str | None = None,
) -> None:
    """Record that `winners` were the best of `candidates` on `row_count` rows of `dataset`."""
    record_rows(dataset)
    with FileLock(runs_dir / ".lock"):  # an id, unlike a path, stays valid when the directory moves
        if not (runs_dir / RUNS_DIRECTORY_ID_FILE).exists():
            write_json(runs_dir / RUNS_DIRECTORY_ID_FILE, uuid.uuid4().hex)
    candidate_keys, directory_id = sorted(spec.key for spec in candidates), str(read_runs_directory_id(runs_dir))
    selection_id = hash_json([candidate_keys, dataset.content_hash, row_count])
    summary = SelectionSummary(selection_id, row_count, len(candidates), len(winners))
    for winner in winners:
        entry = SelectionEntry(
            policy_name=winner.name,
            key=winner.key,
            options=winner.options,
            selection=summary,
            candidate_keys=candidate_keys,
            candidate_options=sorted(hash_json(spec.options) for spec in candidates),
            runs_directory_id=directory_id,
            given_name=given_name,
        )
        ledger_files.write_entry(dataset.content_hash, hash_json([winner.key, summary.id, directory_id]), entry)


def record_rows(dataset: Dataset) -> None:
    """Store the ids of the whole split, since even a sample of it informs choices."""
    if not ledger_files.has_row_ids(dataset.content_hash, WHOLE_SPLIT):
        class_ids = compute_row_class_ids(dataset.full_table, dataset.input_kind)
        ledger_files.write_row_ids(dataset.content_hash, WHOLE_SPLIT, ledger_files.shorten_class_ids(class_ids))


def read_runs_directory_id(runs_dir: Path) -> str | None:
    path = runs_dir / RUNS_DIRECTORY_ID_FILE
    return path.read_text("utf-8").strip('"\n') if path.exists() else None


def count_configurations(content_hash: str) -> int:
    """Return the number of configurations that have seen any row of the split with `content_hash`."""
    overlapping = find_overlapping_splits(content_hash)
    keys = {entry.key for entry in read_entries(SeenEntry, overlapping)}
    # Format version 1 wrote no SeenEntry for the candidates of a selection.
    old_selections = (entry for entry in read_entries(SelectionEntry, overlapping) if entry.format_version == 1)
    return len(keys.union(*(entry.candidate_keys for entry in old_selections)))


def find_overlapping_splits(content_hash: str) -> set[str]:
    """Return the content hashes of the recorded splits that share a row with this one, including its own."""
    row_ids, others = read_row_ids(content_hash), ledger_files.list_content_hashes() - {content_hash}
    return {content_hash} | {other for other in others if np.isin(row_ids, read_row_ids(other), True).any()}


def find_prior_selection(key: str, dataset: Dataset) -> SelectionEntry | None:
    """Return the latest selection that makes the configuration `key` zero-shot on `dataset`, if there is one."""
    overlapping = find_overlapping_splits(dataset.content_hash)
    has_seen_rows = any(entry.key == key and not entry.is_selected for entry in read_entries(SeenEntry, overlapping))
    if has_seen_rows or any(key in entry.candidate_keys for entry in read_entries(SelectionEntry, overlapping)):
        return None
    selections = [
        entry
        for content_hash in ledger_files.list_content_hashes() - overlapping
        for entry in drop_replaced_selections(read_entries(SelectionEntry, {content_hash}))
        if entry.key == key and is_validation_data(content_hash, dataset)
    ]
    return max(selections, key=lambda entry: entry.time, default=None)


def is_validation_data(content_hash: str, dataset: Dataset) -> bool:
    """Return whether a split that does not overlap `dataset` may serve as its validation data.

    For a release that is its own validation split or a subset of it. For a file it is any rows that are known.
    """
    if content_hash == dataset.validation_hash:
        return True
    row_ids = read_row_ids(content_hash)
    if not len(row_ids) or not dataset.validation_path:
        return bool(len(row_ids)) and dataset.validation_hash is None
    validation_ids = ledger_files.shorten_class_ids(load_dataset(dataset.validation_path, None).compute_class_ids())
    return bool(np.isin(row_ids, validation_ids).all())


def list_winners(dataset: Dataset, runs_dir: Path) -> list[SelectionEntry]:
    """Return the current winners that were selected in `runs_dir` on validation data of `dataset`, oldest first."""
    if dataset.validation_hash is None or (directory_id := read_runs_directory_id(runs_dir)) is None:
        return []
    winners = []
    for content_hash in ledger_files.list_content_hashes():
        entries = [e for e in read_entries(SelectionEntry, {content_hash}) if e.runs_directory_id == directory_id]
        winners += drop_replaced_selections(entries) if entries and is_validation_data(content_hash, dataset) else []
    return list({entry.key: entry for entry in sorted(winners, key=lambda entry: entry.time)}.values())


def drop_replaced_selections(entries: list[SelectionEntry]) -> list[SelectionEntry]:
    """Return `entries`, which are oldest first, without those whose candidates all competed in a later selection."""

    def is_replaced_by(entry: SelectionEntry, later: SelectionEntry) -> bool:
        has_same_keys = set(entry.candidate_keys) <= set(later.candidate_keys)
        has_same_options = bool(entry.candidate_options) and set(entry.candidate_options) <= set(
            later.candidate_options
        )
        is_same_selection = entry.selection is not None and entry.selection == later.selection
        return (has_same_keys or has_same_options) and not is_same_selection

    return [e for index, e in enumerate(entries) if not any(is_replaced_by(e, later) for later in entries[index + 1 :])]
