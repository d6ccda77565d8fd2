"""Conversion of a puzzle file's tables to validated arrays."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.read_options import ReadOptions
from sdlm.sudoku import CELLS, Grids, compute_clue_counts, keeps_clues, obeys_rules, solve

from .cells import decode_grids, parse_stored_grids
from .columns import Labels, find_column, find_labels, find_path, find_standard_name
from .conversion import is_converted
from .text import NUMBER_PATTERN, SPREADSHEET_DAMAGE

RATING_TYPE = "tdoku_backtracks"
MAX_FLOAT_DIGITS = 17
ROLES = ("puzzle", "solution")

# The reasons why a row is invalid. `Rows.problems` holds indices into this tuple, with 0 for a valid row.
PROBLEMS = (
    "",
    "field_count",
    "puzzle_format",
    "solution_format",
    "rating_format",
    "clue_mismatch",
    "invalid_solution",
    "no_solution",
)


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of one file."""

    file: str  # the file's name in error messages
    start: int  # the index of the first row in the file
    table: pa.Table  # the columns as stored
    puzzles: Grids
    solutions: Grids  # all zeros if missing, or if the row is invalid
    claimed_solutions: Grids  # as parsed, even if the row is invalid
    ratings: NDArray[np.float64]  # NaN if missing
    problems: NDArray[np.uint8]  # indices into PROBLEMS
    is_plain: bool  # whether the file stores these rows in a form that the verifier reads too

    def __len__(self) -> int:
        return len(self.puzzles)

    def filter(self, is_kept: NDArray[np.bool_]) -> Rows:
        return replace(
            self,
            table=self.table.filter(is_kept),
            puzzles=self.puzzles[is_kept],
            solutions=self.solutions[is_kept],
            claimed_solutions=self.claimed_solutions[is_kept],
            ratings=self.ratings[is_kept],
            problems=self.problems[is_kept],
        )

    def get_labels(self, role: str) -> Labels:
        """Return the column for `role`, a key of COLUMN_ALIASES."""
        return find_labels(self.table, role, self.file)

    def has_puzzle(self) -> NDArray[np.bool_]:
        """Return whether each row's puzzle was parsed, even if another of its fields is invalid."""
        return ~np.isin(self.problems, [PROBLEMS.index("field_count"), PROBLEMS.index("puzzle_format")])

    def fill_missing_solutions(self) -> Rows:
        """Return the rows with missing solutions computed. An unsolvable row gets the problem "no_solution"."""
        unsolved_rows = np.flatnonzero((self.problems == 0) & (self.solutions[:, 0] == 0))
        if not len(unsolved_rows):
            return self
        solutions, problems = self.solutions.copy(), self.problems.copy()
        solutions[unsolved_rows] = solve(self.puzzles[unsolved_rows])
        problems[unsolved_rows[solutions[unsolved_rows, 0] == 0]] = PROBLEMS.index("no_solution")
        return replace(self, solutions=solutions, problems=problems)

    def has_comparable_rating(self) -> NDArray[np.bool_]:
        """Return whether each row's rating type is missing, or is the one that `sdlm.sudoku.rate` computes."""
        codes, names = self.get_labels("rating_type")
        return np.array([name.lower() in ("", RATING_TYPE) for name in names], np.bool_)[codes]


def parse_rows(table: pa.Table, file_name: str, start: int, options: ReadOptions) -> Rows:
    """Parse and validate `table`, whose first row has the index `start` in the file."""
    stored = {role: parse_stored_grids(find_column(table, role, file_name, options), role, file_name) for role in ROLES}
    (puzzles, is_puzzle), (claimed_solutions, is_solution) = (
        decode_grids(stored[role], role, options.digit_offset, file_name) for role in ROLES
    )
    has_solution = stored["solution"].is_present
    if not is_puzzle.all() or (has_solution & ~is_solution).any() or may_be_rounded_numbers(puzzles):
        for texts in (grids.texts for grids in stored.values() if grids.texts is not None):
            check_spreadsheet_damage(texts, file_name, start)
    rating_codes, rating_texts = find_labels(table, "rating", file_name)
    ratings = np.array([parse_rating(text) for text in rating_texts])[rating_codes]
    problem_masks = {  # a row gets the first that applies
        "field_count": np.logical_and.reduce([column.is_null().to_numpy() for column in table.columns]),
        "puzzle_format": ~is_puzzle,
        "solution_format": has_solution & (compute_clue_counts(claimed_solutions) < CELLS),
        "rating_format": np.isinf(ratings),
        "clue_mismatch": has_solution & ~keeps_clues(puzzles, claimed_solutions),
        "invalid_solution": ~obeys_rules(claimed_solutions),
    }
    problems = np.select(list(problem_masks.values()), list(map(PROBLEMS.index, problem_masks))).astype(np.uint8)
    solutions = claimed_solutions * (problems == 0)[:, None] if problems.any() else claimed_solutions
    is_plain = all(grids.is_plain for grids in stored.values()) and has_plain_columns(table, file_name, options)
    table = table.replace_schema_metadata() if is_converted(table) else table
    return Rows(file_name, start, table, puzzles, solutions, claimed_solutions, ratings, problems, is_plain)


def has_plain_columns(table: pa.Table, file_name: str, options: ReadOptions) -> bool:
    """Return whether the grids of `table` are stored under standard names, and are read without any option."""
    if is_converted(table) or options.digit_offset or options.columns_by_role:
        return False
    return find_path(table, "puzzle", file_name, options) == find_standard_name(table, "puzzle", file_name)


def may_be_rounded_numbers(puzzles: Grids) -> bool:
    """Return whether all `puzzles` start with a nonzero digit, and have only zeros beyond a float's precision."""
    return bool(puzzles[:, 0].all() and not puzzles[:, MAX_FLOAT_DIGITS:].any())


def check_spreadsheet_damage(texts: pa.StringArray, file_name: str, start: int) -> None:
    """Raise InputError if a spreadsheet converted `texts` to numbers. `start` is the index of the first row.

    One short or rounded text is only an invalid row. The column is damaged if more than a ninth of its texts are, and
    none starts with an empty cell.
    """

    def match_texts(pattern: str) -> NDArray[np.bool_]:
        return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$"))

    is_damaged, detail = match_texts(NUMBER_PATTERN), ""
    if not is_damaged.any() and not match_texts("[0._].*").any():
        is_damaged, detail = match_texts("[1-9][0-9]{11,15}[1-9]0{40,}"), ", which has lost its last digits"
        if not is_damaged.any():
            is_damaged = match_texts("[1-9][0-9]{49,79}") & match_texts(".*0.*")
            detail = ", which has lost its leading zeros"
        is_damaged &= 9 * is_damaged.sum() > len(texts)
    if is_damaged.any():
        row = int(is_damaged.argmax())
        example = f"{texts[row].as_py()} in row {start + row:,} (from 0){detail}"
        raise InputError(f"{file_name}: {SPREADSHEET_DAMAGE.format(example)}.")


def parse_rating(text: str) -> float:
    """Return `text` as a number: NaN if it is empty, and infinity if it is not a decimal number."""
    if not text:
        return math.nan
    return float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text) else math.inf
