"""The exceptions that end a verification or a single check."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from .report import escape_unprintable


class CannotVerify(click.ClickException):
    """No check can run. The message names the cause and the remedy."""

    exit_code = 2

    def format_message(self) -> str:
        return escape_unprintable(self.message)


class NotCheckedError(Exception):
    """A check cannot run to completion. The message becomes the check's `reason`."""


class InvalidFileError(NotCheckedError):
    """A file is missing or unusable. The first check that needs it fails, and later ones are not checked."""


@contextmanager
def wrap_read_errors(name: str) -> Iterator[None]:
    """Convert the exception of any decompressor or parser into an `InvalidFileError` about the file `name`."""
    try:
        yield
    except NotCheckedError, CannotVerify:
        raise
    except Exception as error:
        cause = "out of memory" if isinstance(error, MemoryError) else " ".join(str(error).split())
        raise InvalidFileError(f"{name} cannot be read: {cause}") from error
