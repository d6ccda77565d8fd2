"""Uploads of a training run to the Hub."""

import os
import shlex
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.hub import get_http_status, is_repository_id, translate_hub_errors
from sdlm.hub_retries import call_hub

if TYPE_CHECKING:
    from huggingface_hub import CommitOperationAdd, HfApi

UPLOAD_INTERVAL_SECONDS = 15 * 60
MAX_COMMIT_ATTEMPTS = 8
CONFLICT_STATUSES = (409, 412)  # another commit is in progress, or has changed the parent


@contextmanager
def upload_periodically(
    run_directory: Path, repository: str, interval: float = UPLOAD_INTERVAL_SECONDS
) -> Iterator[None]:
    """Upload every `interval` seconds while the block runs. A failure is only a notice: the next upload retries."""
    stop_event = threading.Event()

    def run_uploads() -> None:
        while not stop_event.wait(interval):
            try:
                upload_run(run_directory, repository, "Training continues, and the next upload includes these files.")
            except InputError as error:
                print_notice(str(error))

    thread = threading.Thread(target=run_uploads, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
    thread.join()


def upload_finished_run(run_directory: Path, repository: str, checkpoint: Path) -> None:
    """On failure, raise an InputError that names `checkpoint` and ends with the command that repeats the upload."""
    command = shlex.join(["sdlm", "train", "upload", str(run_directory.absolute()), "--push-to", repository])
    remedy = f"Training finished, and its last checkpoint is on disk at {checkpoint}. To repeat the upload, run: "
    upload_run(run_directory, repository, remedy + command)


def upload_run(run_directory: Path, repository: str, remedy: str) -> None:
    """Commit the run as `checkpoints/<name>`. A new repository is private. `remedy` ends the message of a failure."""
    if not is_repository_id(repository):
        raise InputError(f"--push-to must have the form owner/name, not {repository!r}.")
    if not (run_directory / "training.json").is_file():
        raise InputError(f"{run_directory} has no training.json. Pass a run's directory, OUTPUT_DIR/checkpoints/NAME.")
    run_directory = Path(os.path.normpath(run_directory.absolute()))  # resolve() would change a symlink's name
    with translate_hub_errors(f"upload to {repository}", remedy):
        call_hub(partial(commit_run, run_directory, repository))
    print_notice(f"Uploaded checkpoints/{run_directory.name} to {repository}.")


def commit_run(run_directory: Path, repository: str) -> None:
    """Hidden files (optimizer state, temporary files) are excluded. Idempotent: the client skips unchanged files."""
    from huggingface_hub import CommitOperationAdd, HfApi

    api, remote_directory = HfApi(), f"checkpoints/{run_directory.name}"
    api.create_repo(repository, private=True, exist_ok=True)
    check_remote_run(api, repository, remote_directory, run_directory)
    names = [path.relative_to(run_directory).as_posix() for path in sorted(run_directory.rglob("*")) if path.is_file()]
    operations = [
        CommitOperationAdd(f"{remote_directory}/{name}", get_upload_source(run_directory, name))
        for name in names
        if "/." not in f"/{name}"
    ]
    commit_operations(api, repository, operations, f"Update {run_directory.name}")


def check_remote_run(api: HfApi, repository: str, remote_directory: str, run_directory: Path) -> None:
    """Raise FileExistsError if `remote_directory` has a different run, which an upload would overwrite."""
    remote_path = f"{remote_directory}/training.json"
    if api.file_exists(repository, remote_path):
        remote_metadata = Path(api.hf_hub_download(repository, remote_path)).read_bytes()
        if remote_metadata != (run_directory / "training.json").read_bytes():
            raise FileExistsError(f"it has a different run at {remote_directory}; delete that, or change --push-to")


def get_upload_source(run_directory: Path, name: str) -> bytes | Path:
    """Return the content of the file `name` if training can still change it, else its path.

    The client hashes a path first and reads it again later, which fails if the file changes in between.
    """
    path = run_directory / name
    return path.read_bytes() if "/" not in name or name.startswith("logs/") else path


def commit_operations(api: HfApi, repository: str, operations: list[CommitOperationAdd], message: str) -> None:
    """Retry if another run commits during the transfer. A retry does not transfer the weights again."""
    for attempt in range(1, MAX_COMMIT_ATTEMPTS + 1):
        try:
            parent_commit = api.repo_info(repository).sha
            api.create_commit(repository, operations, commit_message=message, parent_commit=parent_commit)
            return
        except Exception as error:
            if get_http_status(error) not in CONFLICT_STATUSES or attempt == MAX_COMMIT_ATTEMPTS:
                raise
        time.sleep(attempt - 1)
