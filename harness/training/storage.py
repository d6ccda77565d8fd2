"""The directory of a training run, `<output_dir>/checkpoints/<name>/`.

training.json          the run's metadata; the run resumes only with equal metadata
<phase>/<checkpoint>/  weights, and the record with which `sdlm eval` loads them
log.jsonl, results.md  every validation, and the scores after each phase
.resume.pt             weights, optimizer state and history at the last checkpoint; tensors and plain values only
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from filelock import FileLock, Timeout

from sdlm.atomic import write_directory_atomically, write_file_atomically, write_json
from sdlm.errors import InputError
from sdlm.sudoku.hashing import Digests

from ..api.task import Settings
from ..models.checkpoints import CheckpointRecord, write_checkpoint_record
from ..models.files import read_json
from .history import HistoryEntry, format_results_table, serialize_history
from .metadata import RunMetadata

if TYPE_CHECKING:
    from torch import Tensor

METADATA_FILE, LOG_FILE, RESULTS_FILE, RESUME_FILE = "training.json", "log.jsonl", "results.md", ".resume.pt"


class ResumeState(NamedTuple):
    weights: dict[str, Tensor]  # the trainable parameters, by name
    optimizer_state: dict[str, Any]
    history: list[HistoryEntry]


@dataclass(frozen=True)
class TrainingRun:
    directory: Path
    metadata: RunMetadata
    trained_on: Digests  # class ids of the training rows, including those of the initial model
    is_resumable: bool = True  # if not, the run has no resume state, and repeating it trains from the start

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory and then check its contents, which another run can change until the lock is held."""
        try:
            lock = FileLock(self.directory / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise InputError(
                f"{self.directory} is locked by a running training. Wait, or use another --name."
            ) from error
        with lock:
            self.check_directory()
            yield

    def check_directory(self) -> None:
        """Raise InputError unless the directory has no run, or one with equal metadata that can be resumed."""
        if (self.directory / METADATA_FILE).exists():
            stored, expected = read_json(self.directory / METADATA_FILE), self.metadata.create_document()
            if changed_keys := [key for key, value in expected.items() if stored.get(key) != value]:
                raise InputError(
                    f"{self.directory} has a run with different {', '.join(changed_keys)}. Use another --name."
                )
        elif any(self.directory.glob("[!.]*")):
            raise InputError(f"{self.directory} is not empty, and has no {METADATA_FILE}. Use another --name.")
        if self.is_resumable and (self.directory / LOG_FILE).exists() and not (self.directory / RESUME_FILE).exists():
            raise InputError(
                f"{self.directory} has checkpoints but no {RESUME_FILE} to resume from. Use another --name."
            )

    def save_metadata(self) -> None:
        write_json(self.directory / METADATA_FILE, self.metadata.create_document())

    def load_resume_state(self) -> ResumeState | None:
        """Return the state at the last checkpoint, or None for a new run."""
        import torch  # the pairwise model is trained without it

        path = self.directory / RESUME_FILE
        if not path.exists():
            return None
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
            history = msgspec.convert(stored["history"], list[HistoryEntry])
            return ResumeState(stored["weights"], stored["optimizer"], history)
        except Exception as error:
            raise InputError(f"{path} is damaged. Start a new run from a checkpoint in {self.directory}.") from error

    def save_resume_state(self, state: ResumeState) -> None:
        import torch

        history = serialize_history(state.history)
        with write_file_atomically(self.directory / RESUME_FILE) as temporary_path:
            torch.save(
                {"weights": state.weights, "optimizer": state.optimizer_state, "history": history}, temporary_path
            )

    def save_checkpoint(
        self, entry: HistoryEntry, policy_settings: Settings, export_model: Callable[[Path], None]
    ) -> None:
        """Write the checkpoint of `entry`: the files that `export_model` puts in a directory, and their record."""
        training = self.metadata.create_checkpoint_metadata(entry)
        record = CheckpointRecord(self.metadata.settings.kind, policy_settings, training)
        with write_directory_atomically(self.directory / entry.checkpoint) as temporary_directory:
            export_model(temporary_directory)
            write_checkpoint_record(temporary_directory, record, self.trained_on)

    def save_results(self, history: list[HistoryEntry]) -> None:
        header, rows = format_results_table(history)
        table = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
        log = "".join(json.dumps(entry) + "\n" for entry in serialize_history(history))
        for file_name, text in ((RESULTS_FILE, table), (LOG_FILE, log)):
            with write_file_atomically(self.directory / file_name) as temporary_path:
                temporary_path.write_text(text, "utf-8")
