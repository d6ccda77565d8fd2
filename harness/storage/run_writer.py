"""Writing a run. Any number of processes can work on the same one."""

import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from sdlm.atomic import write_file_atomically, write_json
from sdlm.console import print_notice
from sdlm.errors import InputError

from ..api.records import write_record
from ..api.spec import PolicySpec, hash_json
from ..api.versions import get_versions
from ..datasets.dataset import Dataset
from ..metrics.scores import compute_scores
from . import ledger
from .ledger_files import SelectionSummary
from .migration import record_version_1_rows
from .runs import (
    ALL_ROWS_SCORES_FILE,
    ANSWERS_FILE,
    RECORD_FILE,
    SCORES_FILE,
    RunRecord,
    read_answer_batches,
    read_run_record,
)

MERGE_BATCH_ANSWERS = 8192
MAX_LISTED_CHANGES = 8


class RunWriter:
    """The directory is named by everything that determines the scores, so what it holds can always be reused."""

    def __init__(self, runs_dir: Path, spec: PolicySpec[Any], dataset: Dataset, variant: str | int = 0) -> None:
        """`variant` separates runs that would otherwise share a directory."""
        self.spec, self.dataset, self.variant = spec, dataset, variant
        # The policy may run on a worker, with other code than the process that scores its answers.
        environment = [spec.versions, spec.dependencies, get_versions()["code"]]
        key = hash_json([spec.settings, spec.chunk_size, msgspec.to_builtins(dataset.identity), environment, variant])
        self.prefix = re.sub(r"[^A-Za-z0-9_]+", "-", f"{spec.settings['policy'][:60]} {dataset.split[:30]}").strip("-")
        self.path = runs_dir / f"{self.prefix}-{key}"
        self.lock = FileLock(self.path / ".lock")
        self.chunk_count = -(-len(dataset.table) // spec.chunk_size)

    @property
    def is_finished(self) -> bool:
        return (self.path / SCORES_FILE).exists()

    def adopt_chunks_of_larger_batches(self) -> None:
        """If this run is new, copy the chunks of an unfinished run that differs only by a larger `batch_tokens`.

        That is how a run continues after running out of memory. The copies record their `batch_tokens` in a column.
        """
        batch_tokens = self.spec.settings.get("batch_tokens")
        if not batch_tokens or (self.path / RECORD_FILE).exists():
            return
        for record_directory, record in self.list_similar_runs():
            earlier_tokens = record.settings.get("batch_tokens", 0)
            earlier_spec = replace(self.spec, settings=self.spec.settings | {"batch_tokens": earlier_tokens})
            earlier = RunWriter(self.path.parent, earlier_spec, self.dataset, self.variant)
            if earlier.path != record_directory or earlier_tokens <= batch_tokens or earlier.is_finished:
                continue
            (self.path / "chunks").mkdir(parents=True, exist_ok=True)
            with earlier.lock:
                indices = [index for index in self.list_missing_chunks() if earlier.get_chunk_path(index).exists()]
                for index in indices:
                    answers = read_chunk(earlier.get_chunk_path(index))
                    if "batch_tokens" not in answers.column_names:
                        answers = answers.append_column("batch_tokens", pa.repeat(earlier_tokens, len(answers)))
                    self.save_chunk(index, answers)
            if indices:
                print_notice(
                    f"Keeping {len(indices):,} chunks of {earlier.path}, with --batch-tokens {earlier_tokens}."
                )

    def begin_run(self) -> None:
        """Enter the ledger and write run.json. No score exists yet, so stopping a run early hides nothing."""
        record = self.create_record(*self.enter_ledger())
        if not (self.path / RECORD_FILE).exists():
            self.explain_new_run(record)
            (self.path / "chunks").mkdir(parents=True, exist_ok=True)
            write_record(self.path / RECORD_FILE, record)
            return
        if self.is_finished:
            print_notice(f"Reusing {self.path}: the policy, the rows and the code are unchanged.")
        elif done_count := self.chunk_count - len(self.list_missing_chunks()):
            print_notice(f"Resuming {self.path}: {done_count:,} of {self.chunk_count:,} chunks are done.")
        # The same weights may have been scored under a name that now belongs to other weights.
        stored_record = read_run_record(self.path)
        record.time = stored_record.time
        if record.exclusions != stored_record.exclusions:  # another --limit added only rows that are left out
            (self.path / ALL_ROWS_SCORES_FILE).unlink(missing_ok=True)
        if record != stored_record:
            write_record(self.path / RECORD_FILE, record)

    def enter_ledger(self) -> tuple[ledger.LedgerStatus | None, SelectionSummary | None]:
        """Record that the policy sees the split. Return its status and selection, which only a held-out run has."""
        if self.spec.is_reference:
            return None, None
        record_version_1_rows(self.path.parent)
        entry = ledger.record_evaluation(self.spec, self.dataset)
        if self.dataset.split in ledger.OPEN_SPLITS:
            return None, None
        configuration_count = ledger.count_configurations(self.dataset.content_hash)
        return ledger.LedgerStatus(entry.is_selected, configuration_count), entry.selection

    def create_record(self, status: ledger.LedgerStatus | None, selection: SelectionSummary | None) -> RunRecord:
        spec, dataset = self.spec, self.dataset
        return RunRecord(
            name=spec.name,
            headline=spec.task.headline,
            split=dataset.split,
            source=dataset.source,
            dataset=dataset.identity,
            exclusions=dataset.exclusions,
            ledger_status=status,
            key=spec.key,
            is_reference=spec.is_reference,
            options=spec.options,
            settings=spec.settings,
            training=spec.training,
            versions=spec.versions | {"python": sys.version.split()[0]},
            task=spec.task.name,
            input_kind=dataset.input_kind,
            selection=selection,
            dependencies=spec.dependencies,
            time=datetime.now(UTC).isoformat(timespec="microseconds"),
        )

    def list_similar_runs(self) -> Iterator[tuple[Path, RunRecord]]:
        """Yield the directory and the record of each run of this kind of policy on this split, the latest first."""
        directories = [path.parent for path in self.path.parent.glob(f"{self.prefix}-*/{RECORD_FILE}")]
        for directory in sorted(directories, key=lambda path: path.stat().st_mtime, reverse=True):
            try:
                record = read_run_record(directory)
            except InputError:  # an unrelated run that is damaged must not stop this one
                continue
            yield directory, record

    def explain_new_run(self, record: RunRecord) -> None:
        """If the same command has an earlier run, print what prevents its reuse."""
        for directory, earlier in self.list_similar_runs():
            if (earlier.name, earlier.options, earlier.dataset) == (record.name, record.options, record.dataset):
                before, now = (run.settings | run.versions | run.dependencies for run in (earlier, record))
                changes = ", ".join([name for name in now if before.get(name) != now[name]][:MAX_LISTED_CHANGES])
                reason = f"differs in: {changes}" if changes else "cannot be confirmed to be of the same policy"
                print_notice(f"Not reusing {directory}, which {reason}.")
                return

    def get_chunk_path(self, chunk_index: int) -> Path:
        return self.path / "chunks" / f"{chunk_index:06}.parquet"

    def list_missing_chunks(self) -> list[int]:
        indices = () if self.is_finished else range(self.chunk_count)
        return [index for index in indices if not self.get_chunk_path(index).exists()]

    def get_chunk_inputs(self, chunk_index: int) -> pa.Table:
        """Return the only column of the chunk that a policy may see."""
        rows = self.dataset.table.slice(chunk_index * self.spec.chunk_size, self.spec.chunk_size)
        return rows.select([self.dataset.input_kind])

    def save_chunk(self, chunk_index: int, answers: pa.Table) -> None:
        with self.lock:
            if not self.is_finished:
                with write_file_atomically(self.get_chunk_path(chunk_index)) as temporary_path:
                    pq.write_table(answers, temporary_path, compression="zstd")

    def finish_if_complete(self) -> bool:
        """Merge and score the chunks unless one is missing, and return whether the run is finished."""
        if not self.is_finished:
            with self.lock:
                if self.list_missing_chunks():
                    return False
                if not self.is_finished:
                    self.merge_chunks()
                    self.write_scores()
                    shutil.rmtree(self.path / "chunks")
        return True

    def write_scores(self) -> None:
        write_json(self.path / SCORES_FILE, compute_scores(self.spec.task, read_answer_batches(self.path)))

    def write_all_rows_scores(self, seen_rows_writer: RunWriter) -> None:
        """Score this run's answers together with those of `seen_rows_writer`. Both runs must be finished."""
        batches = chain(read_answer_batches(self.path), read_answer_batches(seen_rows_writer.path))
        write_json(self.path / ALL_ROWS_SCORES_FILE, compute_scores(self.spec.task, batches))

    def merge_chunks(self) -> None:
        """Write answers.parquet: the dataset's columns, then the chunks' columns."""
        paths, rows, row_offset = list(map(self.get_chunk_path, range(self.chunk_count))), self.dataset.table, 0
        answer_schema = pa.unify_schemas(list(map(pq.read_schema, paths)), promote_options="permissive")
        schema = pa.schema([*rows.schema, *answer_schema])
        chunks_per_batch = -(-MERGE_BATCH_ANSWERS // (self.spec.chunk_size * self.spec.settings.get("samples", 1)))
        with (
            write_file_atomically(self.path / ANSWERS_FILE) as temporary_path,
            pq.ParquetWriter(temporary_path, schema, compression="zstd") as writer,
        ):
            for start in range(0, len(paths), chunks_per_batch):
                chunks = [answer_schema.empty_table(), *map(read_chunk, paths[start : start + chunks_per_batch])]
                answers = pa.concat_tables(chunks, promote_options="permissive")
                columns = [*rows.slice(row_offset, len(answers)).columns, *answers.columns]
                writer.write_table(pa.table(columns, schema=schema))
                row_offset += len(answers)


def read_chunk(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:  # `pq.read_table` first sets up a dataset, which takes longer than reading
        return file.read()
