"""Completes a ledger of format version 1 from the runs that were stored with it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from sdlm.errors import InputError

from ..api.spec import FINGERPRINT_SETTINGS, PolicySpec, compute_configuration_key
from ..datasets.dataset import compute_row_class_ids
from . import ledger_files
from .runs import SCORES_FILE, Run, open_run, read_run_record


def record_version_1_rows(runs_dir: Path) -> None:
    """Version 1 knew a split only by its content hash. Add the rows that the runs in `runs_dir` were scored on."""
    content_hashes = {
        h for h in ledger_files.list_content_hashes() if not ledger_files.has_row_ids(h, ledger_files.WHOLE_SPLIT)
    }
    for run in open_version_1_runs(runs_dir) if content_hashes else ():
        content_hash, name = run.record.dataset.content_sha256, run.record.dataset.rows_sha256
        if content_hash in content_hashes and not ledger_files.has_row_ids(content_hash, name):
            class_ids = compute_row_class_ids(run.answers(), run.record.input_kind)
            ledger_files.write_row_ids(content_hash, name, ledger_files.shorten_class_ids(class_ids))


def link_version_1_key(spec: PolicySpec[Any], runs_dir: Path, run_chunk: Callable[[pa.Table], pa.Table]) -> None:
    """Version 1 keyed a user's policy without a fingerprint, so an equal key does not prove an unchanged policy.

    Its ledger entries pass to `spec` if `run_chunk` reproduces the first chunk of a run stored under that key.
    """
    old_key = compute_configuration_key({k: v for k, v in spec.settings.items() if k not in FINGERPRINT_SETTINGS})
    if not ledger_files.has_unaliased_entry(old_key):
        return
    if runs := [run for run in open_version_1_runs(runs_dir) if run.record.key == old_key]:
        stored = max(runs, key=lambda run: run.record.dataset.row_count).answers().slice(0, spec.chunk_size)
        answers = run_chunk(stored.select(["puzzle"]))
        columns = [name for name in ("sets", "board") if name in stored.column_names]
        if all(
            name in answers.column_names and answers[name].to_pylist() == stored[name].to_pylist() for name in columns
        ):
            ledger_files.write_alias(old_key, spec.key)


def open_version_1_runs(runs_dir: Path) -> Iterator[Run]:
    for directory in sorted(path.parent for path in runs_dir.glob(f"*/{SCORES_FILE}")):
        with suppress(InputError):  # an unrelated run that is damaged must not stop this command
            if read_run_record(directory).format_version == 1:
                yield open_run(directory)
