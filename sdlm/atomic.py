"""Atomic writes of files and directories."""

import ctypes
import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import InputError

AT_FDCWD = -100  # Linux: resolve a relative path against the working directory
RENAME_EXCHANGE = 2  # equal to RENAME_SWAP on macOS


def check_output_path(output: Path) -> None:
    """Raise InputError unless `write_file_atomically` can write to `output`. Call it before starting any work."""
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise InputError(f"{output} is not a file in an existing directory. Name another --output.")


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same extensions as `path`. It replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield temporary_path
        sync_file(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def format_json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def write_json(path: Path, value: object) -> None:
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(format_json(value).encode())


def sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces `path` if the block succeeds.

    The caller must check that an existing `path` may be deleted.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name}.sdlm-draft-"
    for lock_path in path.parent.glob(".*.sdlm-draft-*/lock"):
        if lock_path.parent.name.startswith(prefix):
            remove_if_abandoned(lock_path.parent)
    staging_directory = path.with_name(prefix + uuid.uuid4().hex)
    try:
        with FileLock(staging_directory / "lock"):
            new_directory = staging_directory / "new"
            new_directory.mkdir()
            yield new_directory
            for file in filter(Path.is_file, new_directory.rglob("*")):
                sync_file(file)
            replace_directory(new_directory, path)
    finally:
        remove_staging_directory(staging_directory)


def remove_staging_directory(staging_directory: Path) -> None:
    """The lock file is removed last, because the next process finds an incomplete removal by it."""
    for directory in (staging_directory / "new", staging_directory):
        shutil.rmtree(directory, ignore_errors=True)


def remove_if_abandoned(staging_directory: Path) -> None:
    """Remove `staging_directory` if no process holds its lock, which means that its writer was killed."""
    with suppress(Timeout), FileLock(staging_directory / "lock", timeout=0):
        remove_staging_directory(staging_directory)


def replace_directory(source: Path, destination: Path) -> None:
    if not destination.exists():
        source.rename(destination)
    elif not exchange_directories(source, destination):
        # Between the two renames the previous directory is intact, but under the backup name.
        backup = destination.rename(destination.with_name(f"{destination.name}.replaced-{uuid.uuid4().hex}"))
        try:
            source.rename(destination)
        except BaseException:
            backup.rename(destination)
            raise
        shutil.rmtree(backup)


def exchange_directories(first: Path, second: Path) -> bool:
    """Swap two directories atomically. Return False if the operating system or the file system cannot."""
    if sys.platform == "win32":
        return False
    libc, first_name, second_name = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(AT_FDCWD, first_name, AT_FDCWD, second_name, RENAME_EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(first_name, second_name, RENAME_EXCHANGE)
