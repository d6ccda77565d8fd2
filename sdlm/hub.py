"""Access to the Hugging Face Hub."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from .console import print_notice
from .errors import InputError
from .hub_retries import TransientError, call_hub, get_timeout, is_timeout


def is_repository_id(text: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text, re.ASCII) is not None


@contextmanager
def translate_hub_errors(action: str, remedy: str) -> Iterator[None]:
    """Convert any error of the client, its HTTP library or its storage backend to "Could not `action`: ..."."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Could not {action}: {describe_error(error)}. {remedy}") from error


def describe_error(error: BaseException) -> str:
    if isinstance(error, TransientError):
        return f"{describe_error(error.cause)} (retries exhausted)"
    if isinstance(error, FileNotFoundError) and error.__cause__ and get_http_status(error.__cause__):
        return describe_error(error.__cause__)  # the client reports a refused request as a cache miss
    status, reason = get_http_status(error), format_server_message(error)
    if status in (401, 403):
        return f"the Hub refused access ({status}){reason}; check the name, and your token with `hf auth whoami`"
    if status == 404:
        return "the Hub has no such repository or file"
    if status:
        return f"the Hub returned status {status}{reason}"
    if is_timeout(error):
        return f"the connection to the Hub timed out after {get_timeout():g} s without data, set by SDLM_HUB_TIMEOUT"
    first_line = (str(error).strip() or type(error).__name__).splitlines()[0]
    return first_line.rstrip(".") + format_server_message(error.__cause__)


def get_http_status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def format_server_message(error: BaseException | None) -> str:
    """Return a suffix with the server's message (such as a full quota), which the first line of `error` lacks."""
    message = " ".join((getattr(error, "server_message", None) or "").split()).rstrip(".")
    return f", with the message {message[:300]!r}" if message else ""


def download_snapshot(
    repository: str, repository_type: str, patterns: list[str], ignore_patterns: list[str] | None = None
) -> Path:
    """Download the files that match `patterns` and not `ignore_patterns`, and return their directory.

    `repository_type` is "dataset" or "model". If the Hub is unavailable, a complete cached copy is used.
    """
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()
    download_files = partial(
        snapshot_download,
        repository,
        repo_type=repository_type,
        allow_patterns=patterns,
        ignore_patterns=ignore_patterns,
    )
    remedy = "Check its spelling and the connection."
    with translate_hub_errors(f"find {repository} as a local path or download it from the Hub", remedy):
        try:
            return Path(call_hub(download_files))
        except TransientError as error:
            with suppress(LocalEntryNotFoundError):
                cached_directory = Path(download_files(local_files_only=True))
                print_notice(f"Using the cached copy of {repository}: {describe_error(error)}.")
                return cached_directory
            raise
