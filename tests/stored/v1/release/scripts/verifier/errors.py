"""The three ways in which verifying can stop short."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from .report import printable


class CannotVerify(click.ClickException):
    """There is nothing that this verifier can check. The message names the cause and the remedy."""

    exit_code = 2

    def format_message(self) -> str:
        return printable(self.message)


class NotChecked(Exception):
    """A check cannot be made, or not in full. The message says why."""


class Damaged(NotChecked):
    """A file cannot be used. That fails one check, and leaves the others that need the file not checked."""


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Blame the named file for whatever goes wrong: each decompressor and parser has errors of its own."""
    try:
        yield
    except (NotChecked, CannotVerify):
        raise
    except Exception as error:
        cause = "there is not enough memory" if isinstance(error, MemoryError) else " ".join(str(error).split())
        raise Damaged(f"{name} cannot be read: {cause}") from error
