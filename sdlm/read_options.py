"""The options of the puzzle reader. They are outside `sdlm.puzzles`, because `--help` must not import Arrow."""

from collections.abc import Callable
from dataclasses import dataclass

import click

from .errors import InputError

FIRST_DIGITS = range(1000)

type Command = Callable[..., None]


@dataclass(frozen=True)
class ReadOptions:
    """A column is a name or a dotted path. None stands for the standard names, and for digits as written."""

    puzzle_column: str | None = None
    solution_column: str | None = None
    first_digit: int | None = None  # the number that stands for digit 1
    prediction_column: str | None = None
    is_shared: bool = False  # applies to several files, so a file without a named column may use a standard name

    def __post_init__(self) -> None:
        if self.first_digit is not None and (type(self.first_digit) is not int or self.first_digit not in FIRST_DIGITS):
            raise InputError(
                f"--first-digit must be an integer from 0 to {FIRST_DIGITS[-1]}, not {self.first_digit!r}."
            )

    @property
    def digit_offset(self) -> int:
        """A stored number minus the digit that it stands for."""
        return 0 if self.first_digit is None else self.first_digit - 1

    @property
    def columns_by_role(self) -> dict[str, str]:
        columns = {"puzzle": self.puzzle_column, "solution": self.solution_column, "prediction": self.prediction_column}
        return {role: column for role, column in columns.items() if column}


DEFAULT_OPTIONS = ReadOptions()


def add_read_options(command: Command) -> Command:
    """Add the options of every command that reads puzzle files."""
    decorators = [
        click.option("--puzzle-column", metavar="NAME", help="The puzzles' column, or a path such as doc.grid."),
        click.option("--solution-column", metavar="NAME", help="The solutions' column or path."),
        click.option("--first-digit", type=int, metavar="N", help="The number that stands for digit 1.  [default: 1]"),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command
