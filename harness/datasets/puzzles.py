"""A puzzle file as a dataset: its usable rows, with their solutions and difficulty buckets."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.protocol import Protocol, load_protocol
from sdlm.puzzles import PROBLEMS, PuzzleInput, Rows, read_input
from sdlm.puzzles.writing import compute_content_hash
from sdlm.read_options import DEFAULT_OPTIONS, ReadOptions
from sdlm.sudoku import CELLS, compute_clue_counts, search
from sdlm.sudoku.generator import EASY_CLUES
from sdlm.sudoku.text import format_grids

from .dataset import IN_DISTRIBUTION, OUT_OF_DISTRIBUTION, Dataset

OTHER_BUCKET = "other"  # for ratings outside every bucket of the protocol
type Ratings = NDArray[np.float64]  # NaN for unrated


class SplitRows(NamedTuple):
    table: pa.Table  # from `solve_usable_rows`
    exclusions: Counter[str]
    labeled_splits: set[str]  # the values of the split column
    has_release_columns: bool


def load_puzzles(
    path: Path,
    split: str | None,
    source: str,
    release_protocol: Protocol | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    inputs: list[PuzzleInput] | None = None,
) -> Dataset:
    """Return the puzzles in the file `path`, or in `inputs` of that directory. Rows of another `split` are not used.

    With `release_protocol` the file is a split that sdlm built, whose ratings were checked then.
    """
    rows = read_split_rows(inputs or [PuzzleInput(str(path), [path])], split, options)
    split = resolve_split_name(path, split, rows.labeled_splits)
    is_full = rows.table["clues"].to_numpy() == CELLS
    exclusions = rows.exclusions + Counter(full_grid=int(is_full.sum()))
    if is_full.all():
        raise InputError(f"{path} has no valid puzzle with one solution: {', '.join(exclusions)}. Use another file.")
    protocol = release_protocol or load_protocol("standard")
    ratings = choose_ratings(rows, protocol, path, are_claims_checked=release_protocol is not None)
    table = add_bucket_columns(rows.table, ratings, protocol)
    content_hash = compute_content_hash(table)
    validation_hash = content_hash if split == "validation" else None
    scored_table = table.filter(~is_full) if is_full.any() else table
    return Dataset(split, source, "puzzle", content_hash, table, scored_table, dict(exclusions), validation_hash)


def read_split_rows(inputs: list[PuzzleInput], split: str | None, options: ReadOptions) -> SplitRows:
    exclusions, labeled_splits, tables = Counter[str](), set[str](), []
    for rows in (rows for puzzle_input in inputs for rows in read_input(puzzle_input, options)):
        has_release_columns = "release_split" in rows.table.column_names
        codes, names = rows.get_labels("release_split" if has_release_columns else "split")
        labeled_splits |= {name.lower() for name in names if name and (split or has_release_columns)}
        is_in_split = np.array([not split or name.lower() in ("", split) for name in names])[codes]
        tables.append(solve_usable_rows(rows, is_in_split, exclusions))
    return SplitRows(pa.concat_tables(tables), exclusions, labeled_splits, has_release_columns)


def resolve_split_name(path: Path, split: str | None, labeled_splits: set[str]) -> str:
    """Return `split`, else the only split that the rows are labeled with, else the name of `path`."""
    if split and labeled_splits and split not in labeled_splits:
        raise InputError(
            f"{path} says that its rows are of {', '.join(sorted(labeled_splits))}, not {split}. Remove --split."
        )
    return split or (min(labeled_splits) if len(labeled_splits) == 1 else path.name or path.resolve().name)


def choose_ratings(rows: SplitRows, protocol: Protocol, path: Path, are_claims_checked: bool) -> Ratings:
    """Return the ratings that `rows` claim, and the computed ones where those are missing or implausible."""
    table = rows.table
    claimed, computed = table["claimed_rating"].to_numpy(), table["computed_rating"].to_numpy().astype(np.float64)
    if not are_claims_checked and contradicts_computed_ratings(claimed, computed, protocol):
        print_notice(f"The ratings in {path} disagree with sdlm's, so its puzzles are bucketed by sdlm's ratings.")
        claimed = np.where(rows.has_release_columns & ~np.isnan(claimed), computed, np.nan)
    if not rows.has_release_columns:  # a file's unrated rows are `original` only if they resemble that bucket
        claimed = np.where(np.isnan(claimed) & ~np.isin(table["clues"].to_numpy(), EASY_CLUES), computed, claimed)
    return protocol.fill_missing_ratings(claimed, computed)


def solve_usable_rows(rows: Rows, is_in_split: NDArray[np.bool_], exclusions: Counter[str]) -> pa.Table:
    """Return the valid rows of the split that have one solution, and count the others in `exclusions`."""
    valid_indices = np.flatnonzero(is_in_split & (rows.problems == 0))
    puzzles = rows.puzzles[valid_indices]
    solutions, solution_counts, computed_ratings = search(puzzles)
    exclusions.update(PROBLEMS[problem] for problem in rows.problems[is_in_split & (rows.problems > 0)])
    exclusions.update(
        "several_solutions" if count else "no_solution" for count in solution_counts[solution_counts != 1]
    )
    exclusions.update(["other_split"] * int((~is_in_split).sum()))
    columns = {
        "puzzle": format_grids(puzzles),
        "solution": format_grids(solutions),
        "clues": compute_clue_counts(puzzles),
        "claimed_rating": np.where(rows.has_comparable_rating(), rows.ratings, np.nan)[valid_indices],
        "computed_rating": computed_ratings,
    }
    return pa.table(columns).filter(solution_counts == 1)


def list_bucket_names(protocol: Protocol) -> NDArray[np.str_]:
    """Return the bucket for each index from `protocol.find_subranges`, of which -1 is OTHER_BUCKET."""
    return np.array([*(subrange.bucket for subrange in protocol.subranges), OTHER_BUCKET])


def contradicts_computed_ratings(claimed: Ratings, computed: Ratings, protocol: Protocol) -> bool:
    """Return whether `claimed` puts over 1% of the rated rows in another bucket. Real ratings do for 1 in 2,000."""
    is_rated = ~np.isnan(claimed)
    buckets = list_bucket_names(protocol)
    mismatches = (
        buckets[protocol.find_subranges(claimed[is_rated])] != buckets[protocol.find_subranges(computed[is_rated])]
    )
    return bool(100 * mismatches.sum() > len(mismatches))


def add_bucket_columns(table: pa.Table, ratings: Ratings, protocol: Protocol) -> pa.Table:
    """Return the puzzles and solutions of `table` with the labels that follow from `ratings`."""
    buckets = list_bucket_names(protocol)
    subranges = [*(subrange.name for subrange in protocol.subranges), OTHER_BUCKET]
    is_trained = np.isin(buckets, list(protocol.splits.get("train", {})))
    indices = protocol.find_subranges(ratings) % len(buckets)
    labels = {
        "bucket": pa.array(buckets).take(indices),
        "subrange": pa.array(subranges).take(indices),
        "distribution": pa.array(np.where(is_trained, IN_DISTRIBUTION, OUT_OF_DISTRIBUTION)).take(indices),
        "rating": np.nan_to_num(ratings),
    }
    return pa.table({"puzzle": table["puzzle"], "solution": table["solution"], **labels})
