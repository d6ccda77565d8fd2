"""`audit`: finds invalid puzzles, duplicates, and overlap between datasets."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa

from sdlm.errors import InputError
from sdlm.keywords import reject_unknown_keywords
from sdlm.puzzles import Rows, read_input
from sdlm.puzzles.writing import LINE_FORMATS, TABLE_FORMATS, check_output, write_tables
from sdlm.read_options import ReadOptions
from sdlm.sudoku.overlap import LEVELS, NO_OVERLAP

from .discovery import resolve_argument
from .inputs import FLAWS, IndexedInput, index_input
from .results import AuditReport, FlawSummary, InputSummary, OutputSummary, OverlapExample, OverlapSummary

MAX_EXAMPLES = 5  # per flaw, and per overlap level


@reject_unknown_keywords
def audit(
    *inputs: str | Path,
    output: str | Path | None = None,
    overwrite: bool = False,
    puzzle_column: str | None = None,
    solution_column: str | None = None,
    first_digit: int | None = None,
) -> AuditReport:
    """Return the flaws, duplicates and pairwise overlap of `inputs`: puzzle files, directories or Hub datasets.

    If `output` is given, the first input is written there without the rows that overlap another input. An existing
    `output` is replaced only if `overwrite` is true. The other parameters are those of `ReadOptions`.
    """
    puzzle_inputs = [puzzle_input for argument in inputs for puzzle_input in resolve_argument(argument)]
    options = ReadOptions(puzzle_column, solution_column, first_digit, is_shared=len(puzzle_inputs) > 1)
    if output is not None:
        check_filter_inputs(inputs)
        input_paths = (path for puzzle_input in puzzle_inputs for path in puzzle_input.paths)
        check_output(Path(output), TABLE_FORMATS + LINE_FORMATS, input_paths, overwrite)
    indexed_inputs = [index_input(puzzle_input, options) for puzzle_input in puzzle_inputs]
    return AuditReport(
        inputs=[summarize_input(indexed_input) for indexed_input in indexed_inputs],
        pairs=[summarize_overlap(earlier, later) for earlier, later in combinations(indexed_inputs, 2)],
        output=None
        if output is None
        else write_filtered_input(read_input(puzzle_inputs[0], options), indexed_inputs, Path(output)),
    )


def check_filter_inputs(inputs: tuple[str | Path, ...]) -> None:
    if len(inputs) < 2:
        raise InputError("--output removes the rows that overlap other inputs. Pass at least one more input.")
    if not Path(inputs[0]).is_file():
        raise InputError(f"--output reads the first input twice, and {inputs[0]} is not a file. Pass a file first.")


def summarize_input(indexed_input: IndexedInput) -> InputSummary:
    flaws = {}
    for code, flaw in enumerate(FLAWS[1:], 1):
        row_indices = np.flatnonzero(indexed_input.flaw_codes == code)
        if len(row_indices):
            flaws[flaw] = FlawSummary(len(row_indices), row_indices[:MAX_EXAMPLES].tolist())
    duplicates = summarize_overlap(indexed_input, indexed_input)
    return InputSummary(indexed_input.name, len(indexed_input.flaw_codes), flaws, duplicates)


def summarize_overlap(earlier: IndexedInput, later: IndexedInput) -> OverlapSummary:
    levels, matches = overlap = later.compute_overlap(earlier)
    examples = [
        OverlapExample(level_name, int(matches[row_index]), row_index)
        for level, level_name in enumerate(LEVELS)
        for row_index in np.flatnonzero(levels == level)[:MAX_EXAMPLES].tolist()
    ]
    return OverlapSummary(earlier.name, later.name, overlap.count_by_level(), examples)


def write_filtered_input(blocks: Iterator[Rows], indexed_inputs: list[IndexedInput], output: Path) -> OutputSummary:
    """Copy `blocks`, the rows of the first of `indexed_inputs`, to `output`, except those that overlap another."""
    first, *others = indexed_inputs
    is_overlapping = np.logical_or.reduce([first.compute_overlap(other).levels < NO_OVERLAP for other in others])
    written_count = 0

    def filter_blocks() -> Iterator[pa.Table]:
        nonlocal written_count
        for rows in blocks:
            # A row whose puzzle was not parsed was not compared, so it may leak.
            table = rows.table.filter(~is_overlapping[rows.start : rows.start + len(rows)] & rows.has_puzzle())
            written_count += len(table)
            if table.schema != first.schema:
                table = pa.concat_tables([first.schema.empty_table(), table], promote_options="permissive")
            yield table

    write_tables(filter_blocks(), first.schema, output)
    overlapping_count = int(is_overlapping.sum())
    unreadable_count = len(is_overlapping) - overlapping_count - written_count
    return OutputSummary(str(output), written_count, overlapping_count, unreadable_count)
