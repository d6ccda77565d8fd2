"""In a file of bare grids, a full grid after its puzzle is that puzzle's solution, and not a row."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sdlm.sudoku import CELLS, Grids, compute_clue_counts, keeps_clues, obeys_rules
from sdlm.sudoku.text import format_grids

from .cells import Mask
from .rows import PROBLEMS, Rows
from .text import LINE_COLUMNS


def pair_solutions(blocks: Iterator[Rows]) -> Iterator[Rows]:
    """Yield `blocks` with each such grid moved to the row before it, and the rows renumbered."""
    first = next(blocks, None)
    if first is None or (first.table.num_columns > 1 and first.table.column_names != LINE_COLUMNS):
        yield from chain([first] if first else [], blocks)
        return
    row_count, starts_with_solution = 0, False
    for rows, next_rows in pairwise(chain([first], blocks, [None])):
        assert rows is not None
        next_grids = np.vstack([rows.puzzles[1:], next_rows.puzzles[:1] if next_rows else np.zeros(CELLS, np.uint8)])
        if (is_paired := compute_clue_counts(next_grids) == CELLS).any():
            is_paired &= (rows.problems == 0) & (rows.solutions[:, 0] == 0) & keeps_clues(rows.puzzles, next_grids)
            is_paired &= compute_clue_counts(rows.puzzles) < CELLS
        is_kept = ~np.append(starts_with_solution, is_paired[:-1])
        starts_with_solution = bool(is_paired[-1])
        if is_paired.any() or not is_kept.all():
            rows = attach_solutions(rows, next_grids, is_paired).filter(is_kept)
        if len(rows):
            yield replace(rows, start=row_count)
        row_count += len(rows)


def attach_solutions(rows: Rows, grids: Grids, is_paired: Mask) -> Rows:
    """Return `rows` with `grids` as the solutions where `is_paired`, in the table too, so that a copy keeps them."""
    claimed_solutions = np.where(is_paired[:, None], grids, rows.claimed_solutions)
    is_invalid = is_paired & ~obeys_rules(grids)
    problems = np.where(is_invalid, PROBLEMS.index("invalid_solution"), rows.problems).astype(np.uint8)
    table, texts = rows.table, pc.if_else(is_paired, format_grids(grids).cast(pa.string()), None)
    if table.column_names == LINE_COLUMNS:
        lines = pc.coalesce(pc.binary_join_element_wise(table["line"], texts, "\n"), table["line"])
        table = pa.table([table["puzzle"], pc.coalesce(texts, table["solution"]), lines], LINE_COLUMNS)
    else:
        table = table.append_column("solution", texts)
    solutions = claimed_solutions * (problems == 0)[:, None]
    return replace(
        rows, table=table, solutions=solutions, claimed_solutions=claimed_solutions, problems=problems, is_plain=False
    )
