"""The reader behind every command: from a path to batches of validated rows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sdlm import limits
from sdlm.errors import InputError
from sdlm.read_options import DEFAULT_OPTIONS, ReadOptions
from sdlm.streams import translate_read_errors

from .columns import resolve_options
from .discovery import PuzzleInput, find_inputs
from .pairing import pair_solutions
from .rows import Rows, parse_rows
from .tables import read_tables


def read_rows(path: Path, name: str | None = None, options: ReadOptions = DEFAULT_OPTIONS) -> Iterator[Rows]:
    """Yield the rows of the file `path`, or of each input in that directory. Error messages refer to it as `name`."""
    for puzzle_input in find_inputs(path, name or str(path)):
        yield from read_input(puzzle_input, options)


def read_input(puzzle_input: PuzzleInput, options: ReadOptions) -> Iterator[Rows]:
    """Yield the rows of `puzzle_input` in batches. Invalid rows are included, so row indices match the input."""
    return pair_solutions(parse_blocks(puzzle_input, options))


def parse_blocks(puzzle_input: PuzzleInput, options: ReadOptions) -> Iterator[Rows]:
    name, paths, row_count, invalid_count = puzzle_input.name, puzzle_input.paths, 0, 0
    for path in paths:
        file_name = name if len(paths) == 1 else str(Path(name).with_name(path.name))
        for table in filter(len, read_tables(path, file_name, options)):
            options = resolve_options(table, options, file_name)
            rows = parse_rows(table, name, row_count, options)
            row_count += len(rows)
            invalid_count += int(np.count_nonzero(rows.problems))
            with translate_read_errors(name):
                limits.ROWS.check_amount(row_count)
                limits.BAD_ROWS.check_amount(invalid_count)
            yield rows
    if not row_count:
        raise InputError(f"{name} holds no puzzles. docs/puzzle-files.md lists the formats that sdlm reads.")
