"""The metadata files that sdlm saves with the weights of a checkpoint.

sdlm.json, trained_on.npy              in a checkpoint that sdlm trained
sdlm-training.json, sdlm-training.npy  in a user's checkpoint directory; for a single file, beside it as NAME.sdlm-...
"""

from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from sdlm.atomic import write_file_atomically
from sdlm.errors import InputError
from sdlm.sudoku.hashing import Digests

from ..api.records import read_record, write_record
from ..api.spec import TrainingMetadata
from ..api.task import Settings
from .files import hash_model_file

FORMAT, FORMAT_VERSION = "sdlm-checkpoint", 1
RECORD_FILE, TRAINED_ON_FILE = "sdlm.json", "trained_on.npy"
EXTERNAL_FORMAT, EXTERNAL_FORMAT_VERSION = "sdlm-external-checkpoint", 1
EXTERNAL_RECORD_FILE, EXTERNAL_TRAINED_ON_FILE = "sdlm-training.json", "sdlm-training.npy"
# Any of these makes a directory a checkpoint.
MARKER_FILES = (RECORD_FILE, EXTERNAL_RECORD_FILE, "adapter_config.json", "config.json")


class CheckpointRecord(msgspec.Struct, frozen=True):
    kind: str  # of policy
    settings: Settings  # the defaults for evaluation
    training: TrainingMetadata
    format: str = FORMAT
    format_version: int = FORMAT_VERSION


class ExternalRecord(msgspec.Struct, frozen=True):
    """The record of a checkpoint that a user's own loop trained."""

    training: TrainingMetadata
    file_hashes: dict[str, str]  # by path relative to the checkpoint, which is "." for a single file
    format: str = EXTERNAL_FORMAT
    format_version: int = EXTERNAL_FORMAT_VERSION


class Provenance(NamedTuple):
    """The `PolicySpec` fields of the same names."""

    training: TrainingMetadata
    trained_on: Digests | None


def read_checkpoint_record(directory: Path) -> CheckpointRecord | None:
    """Return the record in `directory`, or None if sdlm did not train that checkpoint."""
    path = directory / RECORD_FILE
    return read_record(path, CheckpointRecord, FORMAT_VERSION, "Restore the file.") if path.is_file() else None


def read_trained_on(directory: Path) -> Digests:
    """Return the class ids of the training rows of the checkpoint in `directory` and of all its ancestors."""
    return read_class_ids(directory / TRAINED_ON_FILE)


def read_class_ids(path: Path) -> Digests:
    try:
        return np.asarray(np.load(path), np.uint8).reshape(-1, 32)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is missing or damaged, so leaks cannot be ruled out. Restore the file.") from error


def write_checkpoint_record(directory: Path, record: CheckpointRecord, trained_on: Digests) -> None:
    np.save(directory / TRAINED_ON_FILE, trained_on)
    write_record(directory / RECORD_FILE, record)


def read_provenance(checkpoint: Path) -> Provenance:
    """Return what the file or directory `checkpoint` was trained on, by sdlm or by a user. It is empty if unrecorded.

    Raise InputError if the weights were replaced after `record_training`, since the record then describes others.
    """
    if record := read_checkpoint_record(checkpoint):
        return Provenance(record.training, read_trained_on(checkpoint))
    record_path, trained_on_path = get_external_record_paths(checkpoint)
    if not record_path.is_file():  # a symlink such as best.pt has the record of its target
        return read_provenance(checkpoint.resolve(strict=True)) if checkpoint.is_symlink() else Provenance({}, None)
    remedy = "Call `record_training` after saving the checkpoint."
    external_record = read_record(record_path, ExternalRecord, EXTERNAL_FORMAT_VERSION, remedy)
    for name, digest in hash_checkpoint_files(checkpoint).items():
        if external_record.file_hashes.get(name, digest) != digest:
            raise InputError(f"{checkpoint / name} has changed since {record_path} was written. {remedy}")
    return Provenance(external_record.training, read_class_ids(trained_on_path))


def write_external_record(checkpoint: Path, training: TrainingMetadata, trained_on: Digests) -> Path:
    """Write the record of a user's file or directory `checkpoint`, and return its path."""
    record_path, trained_on_path = get_external_record_paths(checkpoint)
    with write_file_atomically(trained_on_path) as temporary_path:
        np.save(temporary_path, trained_on)
    write_record(record_path, ExternalRecord(training, hash_checkpoint_files(checkpoint)))
    return record_path


def get_external_record_paths(checkpoint: Path) -> list[Path]:
    """Return the paths of the record and of the class ids for a user's file or directory `checkpoint`."""
    names = (EXTERNAL_RECORD_FILE, EXTERNAL_TRAINED_ON_FILE)
    return [checkpoint / name if checkpoint.is_dir() else Path(f"{checkpoint}.{name}") for name in names]


def is_external_record_file(path: Path) -> bool:
    return path.name.endswith((EXTERNAL_RECORD_FILE, EXTERNAL_TRAINED_ON_FILE))


def hash_checkpoint_files(checkpoint: Path) -> dict[str, str]:
    """Return the hash of the file `checkpoint`, or of each visible file under it, by its relative path."""
    files = [path for path in [checkpoint, *checkpoint.rglob("*")] if path.is_file()]
    return {
        path.relative_to(checkpoint).as_posix(): hash_model_file(path)
        for path in sorted(files)
        if not (is_external_record_file(path) or is_hidden(path, checkpoint))
    }


def is_hidden(path: Path, root: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(root).parts)


def find_checkpoints(name: str) -> list[str]:
    """Return the checkpoints at any depth under the local directory `name`, or `[name]` if there are none."""
    root = Path(name)
    if not root.is_dir() or any((root / marker).exists() for marker in MARKER_FILES):
        return [name]
    directories = {path.parent for marker in MARKER_FILES for path in root.rglob(marker)}
    return [str(path) for path in sorted(directories) if not is_hidden(path, root)] or [name]
