"""Reads and solves an audit's inputs, and partitions their rows for comparison."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sdlm.console import show_progress
from sdlm.errors import InputError
from sdlm.puzzles import PROBLEMS, PuzzleInput, Rows, read_input
from sdlm.read_options import ReadOptions
from sdlm.sudoku import CELLS, Grids, compute_clue_counts, obeys_rules, search
from sdlm.sudoku.jit import map_in_threads
from sdlm.sudoku.overlap import NO_OVERLAP, Overlap, Solved, compute_class_ids, find_overlap

from ..chunks import concatenate_and_clear

FLAWS = (*PROBLEMS, "several_solutions")

# Rows can overlap only if their solutions have the same class, so partitions by class are independent. That bounds the
# memory of a comparison and lets it use threads. A second set of partitions has the puzzles without a unique solution.
PARTITION_COUNT = 32


class Partition(NamedTuple):
    row_indices: NDArray[np.intp]  # ascending
    solved: Solved


@dataclass(frozen=True)
class IndexedInput:
    name: str
    flaw_codes: NDArray[np.uint8]  # an index into FLAWS for each row
    schema: pa.Schema  # the union of the columns of all rows
    partitions: list[Partition]

    def compute_overlap(self, reference: IndexedInput) -> Overlap:
        """Return how each row overlaps `reference` or, if that is this input, the preceding rows."""

        def compare_partitions(index: int) -> Overlap:
            solved = None if reference is self else self.partitions[index].solved
            return find_overlap(reference.partitions[index].solved, solved)

        levels, matches = np.full(len(self.flaw_codes), NO_OVERLAP, np.uint8), np.full(len(self.flaw_codes), -1)
        indices = [
            index
            for index, partition in enumerate(self.partitions)
            if partition.row_indices.size and reference.partitions[index].row_indices.size
        ]
        for index, (new_levels, new_matches) in zip(indices, map_in_threads(compare_partitions, indices), strict=True):
            row_indices = self.partitions[index].row_indices
            is_closer = new_levels < levels[row_indices]
            levels[row_indices[is_closer]] = new_levels[is_closer]
            matches[row_indices[is_closer]] = reference.partitions[index].row_indices[new_matches[is_closer]]
        return Overlap(levels, matches)


def index_input(puzzle_input: PuzzleInput, options: ReadOptions) -> IndexedInput:
    flaw_chunks, schemas = [], []
    partition_chunks: list[list[Partition]] = [[] for _ in range(2 * PARTITION_COUNT)]
    with show_progress(f"Reading {puzzle_input.name}"):
        for rows in prefetch_blocks(read_input(puzzle_input, options)):
            flaw_codes, partitions = index_block(rows)
            flaw_chunks.append(flaw_codes)
            schemas.append(rows.table.schema)
            for chunks, partition in zip(partition_chunks, partitions, strict=True):
                chunks.append(partition)
    partitions = []
    while partition_chunks:  # `pop` drops the last reference to each chunk, so that concatenation can free it
        columns = zip(*((chunk.row_indices, *chunk.solved) for chunk in partition_chunks.pop(0)), strict=True)
        row_indices, *solved = (concatenate_and_clear(list(column)) for column in columns)
        partitions.append(Partition(row_indices, Solved(*solved)))
    schema = unify_schemas(schemas, puzzle_input.name)
    return IndexedInput(puzzle_input.name, np.concatenate(flaw_chunks), schema, partitions)


def prefetch_blocks(blocks: Iterator[Rows]) -> Iterator[Rows]:
    """Yield `blocks`. Parsing is single-threaded, so the next block is parsed while the caller solves this one."""
    with ThreadPoolExecutor(1) as executor:
        next_block = executor.submit(next, blocks, None)
        while (rows := next_block.result()) is not None:
            next_block = executor.submit(next, blocks, None)
            yield rows


def index_block(rows: Rows) -> tuple[NDArray[np.uint8], list[Partition]]:
    """Return the flaw code of each of `rows`, and their partitions.

    A row with an invalid solution or rating can still leak, so the partitions have every puzzle that was parsed.
    """
    indices = np.flatnonzero(rows.has_puzzle())
    puzzles, claimed_solutions = rows.puzzles[indices], get_valid_claimed_solutions(rows)[indices]
    solutions, solution_counts, _ = search(puzzles)
    flaw_codes = rows.problems.copy()
    codes_by_solution_count = np.array([FLAWS.index("no_solution"), 0, FLAWS.index("several_solutions")])
    flaw_codes[indices] = np.where(flaw_codes[indices], flaw_codes[indices], codes_by_solution_count[solution_counts])

    # Which of several solutions the solver finds depends on orientation, so such a puzzle is keyed by its canonical
    # form, and also by its solution if the file has one.
    is_unique = solution_counts == 1
    has_solution = is_unique | (claimed_solutions[:, 0] > 0)
    known_solutions = np.where(is_unique[:, None], solutions, claimed_solutions)[has_solution]
    by_solution = Solved(puzzles[has_solution], known_solutions, compute_class_ids(known_solutions))
    by_puzzle = Solved(puzzles[~is_unique], solutions[~is_unique], compute_class_ids(puzzles[~is_unique]))
    row_indices = rows.start + indices
    return flaw_codes, [
        *partition_rows(row_indices[has_solution], by_solution),
        *partition_rows(row_indices[~is_unique], by_puzzle),
    ]


def get_valid_claimed_solutions(rows: Rows) -> Grids:
    """Return each row's solution if it is a valid grid, else zeros. `rows.solutions` is zero for any invalid row."""
    if not rows.problems.any():
        return rows.solutions
    solutions = rows.claimed_solutions.copy()
    solutions[(compute_clue_counts(solutions) < CELLS) | ~obeys_rules(solutions)] = 0
    return solutions


def partition_rows(row_indices: NDArray[np.intp], solved: Solved) -> Iterator[Partition]:
    keys = solved.solution_classes[:, 0] % PARTITION_COUNT
    for key in range(PARTITION_COUNT):
        members = np.flatnonzero(keys == key)
        yield Partition(row_indices[members], solved.take(members))


def unify_schemas(schemas: list[pa.Schema], file_name: str) -> pa.Schema:
    """Return the union of `schemas`. In JSON Lines, keys and types can differ between blocks."""
    if all(map(schemas[0].equals, schemas)):
        return schemas[0]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"{file_name} changes the type of a key ({error}). Give each key one type.") from error
