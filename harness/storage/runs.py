"""A finished run, as it is read from its directory.

run.json         the RunRecord; written first
chunks/          the answers so far, one file for each chunk of rows
answers.parquet  every row with its answers; replaces chunks/
scores.json      written last, so it marks the run as finished

If `eval` left out rows as seen in training, it then adds:

.seen_in_training/    a run of the same policy on those rows
scores_all_rows.json  the scores over both runs' rows
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from sdlm.documents import read_document
from sdlm.errors import InputError
from sdlm.keywords import reject_unknown_keywords

from ..api.options import Options
from ..api.records import read_record
from ..api.spec import TrainingMetadata
from ..api.task import InputKind, Settings, Task, get_comparison_key
from ..datasets.dataset import DatasetIdentity
from ..metrics.scores import Scores, compute_scores
from ..models.files import translate_load_errors
from ..tasks.registry import restore_task
from .ledger import LedgerStatus, count_configurations
from .ledger_files import SelectionSummary

FORMAT, FORMAT_VERSION = "sdlm-run", 2
RECORD_FILE, ANSWERS_FILE, SCORES_FILE = "run.json", "answers.parquet", "scores.json"
SEEN_ROWS_DIRECTORY, ALL_ROWS_SCORES_FILE = ".seen_in_training", "scores_all_rows.json"
DAMAGE_REMEDY = "Delete the run's directory, and run its command again."


class RunRecord(msgspec.Struct, kw_only=True):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    name: str = msgspec.field(name="policy")
    headline: str
    split: str
    source: str
    dataset: DatasetIdentity = msgspec.field(name="data")
    exclusions: dict[str, int] = msgspec.field(name="left_out")
    ledger_status: LedgerStatus | None = msgspec.field(name="standing")  # when the run began
    key: str = msgspec.field(name="configuration")
    is_reference: bool
    options: Options
    settings: Settings
    training: TrainingMetadata
    versions: dict[str, str]
    # Format version 1 lacks the rest.
    task: str = ""
    input_kind: InputKind = "puzzle"
    selection: SelectionSummary | None = None  # that chose this configuration
    dependencies: dict[str, str] = {}
    time: str = ""  # when the run began


@dataclass(frozen=True)
class Run:
    path: Path
    record: RunRecord
    scores: Scores
    # Shaped like `scores`, but including the rows that were left out as seen in training. It is contaminated, so it
    # serves only to match published numbers. None if no row was left out, and for a run that only `select` made.
    all_rows_scores: Scores | None = None

    def __repr__(self) -> str:
        overall = self.scores["overall"]
        score = overall[self.headline] and round(overall[self.headline], 4)
        return f"Run({self.name!r}, split={self.record.split!r}, n={overall['n']}, {self.headline}={score})"

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def settings(self) -> Settings:
        return self.record.settings

    @property
    def headline(self) -> str:
        return self.record.headline

    @property
    def task(self) -> Task[Any]:
        return restore_task(self.record.task, self.settings, self.record.input_kind)

    @property
    def comparison_key(self) -> tuple[str, int, int]:
        return get_comparison_key(self.headline, self.settings)

    def get_ledger_status(self) -> LedgerStatus | None:
        """Return the run's status with the ledger's current count. Open splits and reference policies have none."""
        if (recorded := self.record.ledger_status) is None:
            return None
        current_count = count_configurations(self.record.dataset.content_sha256)
        return LedgerStatus(recorded.selected, max(recorded.configurations_seen, current_count))

    def with_name(self, name: str) -> Run:
        return replace(self, record=msgspec.structs.replace(self.record, name=name))

    def answers(self) -> pa.Table:
        """Return every scored row with its answers."""
        with translate_load_errors(self.path / ANSWERS_FILE):
            return pq.read_table(self.path / ANSWERS_FILE)

    def rescore(self) -> Scores:
        """Return the scores that the current code computes from the stored answers."""
        with translate_load_errors(self.path / ANSWERS_FILE):
            return compute_scores(self.task, read_answer_batches(self.path))

    def to_json(self) -> dict[str, Any]:
        record = msgspec.structs.replace(self.record, ledger_status=self.get_ledger_status())
        all_rows = {"including_seen_in_training": self.all_rows_scores} if self.all_rows_scores else {}
        return {**msgspec.to_builtins(record), "path": str(self.path), **self.scores, **all_rows}


@reject_unknown_keywords
def open_run(path: str | Path) -> Run:
    """Return the finished run in the directory `path`, with the scores that were stored."""
    path = Path(path)
    if not (path / SCORES_FILE).is_file():
        state = "is unfinished; run its command again" if (path / RECORD_FILE).is_file() else "is not a run directory"
        raise InputError(f"{path} {state}.")
    record = read_run_record(path)
    record = record if record.task else add_task_to_version_1_record(record, path)
    all_rows_scores = read_scores(path / ALL_ROWS_SCORES_FILE) if (path / ALL_ROWS_SCORES_FILE).is_file() else None
    return Run(path, record, read_scores(path / SCORES_FILE), all_rows_scores)


def read_scores(path: Path) -> Scores:
    try:
        scores: Scores = read_document(path)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}. {DAMAGE_REMEDY}") from error
    return scores


def read_run_record(run_directory: Path) -> RunRecord:
    return read_record(run_directory / RECORD_FILE, RunRecord, FORMAT_VERSION, DAMAGE_REMEDY)


def add_task_to_version_1_record(record: RunRecord, run_directory: Path) -> RunRecord:
    """Return `record` with the task and input kind that its answer columns imply."""
    with translate_load_errors(run_directory / ANSWERS_FILE):
        columns = pq.read_schema(run_directory / ANSWERS_FILE).names
    tasks_by_column = {"top": "selector", "sets": "cell", "missing": "predictions", "board": "board"}
    task = next(task for column, task in tasks_by_column.items() if column in columns)
    input_kind = next(kind for kind in ("puzzle", "state", "formula") if kind in columns)
    return msgspec.structs.replace(record, task=task, input_kind=input_kind)


def read_answer_batches(run_directory: Path) -> Iterator[pa.Table]:
    with pq.ParquetFile(run_directory / ANSWERS_FILE) as file:
        yield from map(file.read_row_group, range(file.num_row_groups))
