"""`generate`: creates a seeded pool of puzzles that fills a protocol's quotas."""

import hashlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from filelock import FileLock
from pyarrow import csv as arrow_csv

from sdlm.atomic import write_directory_atomically
from sdlm.console import show_progress
from sdlm.directories import get_cache_directory
from sdlm.errors import InputError
from sdlm.keywords import reject_unknown_keywords
from sdlm.protocol import Protocol, load_protocol
from sdlm.release import hash_file
from sdlm.sudoku import Grids, mean_rating, rate, search
from sdlm.sudoku.generator import generate_easy_puzzles, generate_hard_puzzles, generate_minimal_puzzles, orient_puzzles
from sdlm.sudoku.jit import get_thread_count, hash_source, map_in_threads
from sdlm.sudoku.overlap import compute_class_ids
from sdlm.sudoku.rng import Keys, create_keys
from sdlm.sudoku.text import format_grids

from ..groups import SIDES, list_groups
from ..overwrite import check_empty

GENERATED_COLLECTION = "sdlm-generated"
MIN_HARD_RATING = 5  # from this rating up, random minimal puzzles are too rare, so puzzles come from a search
MAX_START_RATING = 20  # the highest lower edge of a subrange that the generator can fill


class PuzzleSpec(NamedTuple):
    side: str
    ratings: range | None  # None for unrated puzzles


@reject_unknown_keywords
def generate(output_dir: str | Path, seed: int = 0, protocol: str | Path = "standard") -> Path:
    """Write `train.csv` and `test.csv` from `seed`, with 1.2 times the rows that `protocol` needs.

    `output_dir` must be new or empty. Returns its absolute path.
    """
    output_directory, puzzle_counts = Path(output_dir).resolve(), compute_puzzle_counts(load_protocol(protocol))
    check_empty(output_directory)
    with write_directory_atomically(output_directory) as temporary_directory:
        write_pool(temporary_directory, seed, puzzle_counts)
        check_empty(output_directory)  # a file may have been added during generation
    return output_directory


def ensure_built_in_pool(protocol: Protocol) -> Path:
    """Return the cached pool of seed 0 for `protocol`. It is regenerated if the generator or the files have changed."""
    puzzle_counts = compute_puzzle_counts(protocol)
    cache_key = hashlib.sha256(f"{puzzle_counts}{hash_source()}{hash_file(Path(__file__))}".encode()).hexdigest()[:16]
    directory = get_cache_directory() / "pools" / cache_key
    checksum_path = directory.with_suffix(".sha256")
    with FileLock(directory.with_suffix(".lock")):
        if not checksum_path.exists() or checksum_path.read_bytes() != compute_checksums(directory):
            with write_directory_atomically(directory) as temporary_directory:
                write_pool(temporary_directory, 0, puzzle_counts)
            checksum_path.write_bytes(compute_checksums(directory))
    return directory


def compute_checksums(directory: Path) -> bytes:
    """Return a `sha256sum` listing of `directory`. It is never empty, so a truncated checksum file cannot match."""
    return "".join(f"{hash_file(path)}  {path.name}\n" for path in sorted(directory.glob("*"))).encode() or b"empty"


def compute_puzzle_counts(protocol: Protocol) -> dict[PuzzleSpec, int]:
    """Return how many puzzles of each spec to generate: 6/5 of the quotas of `protocol`, rounded up."""
    quotas: Counter[PuzzleSpec] = Counter()
    for group in list_groups(protocol):
        lowest, highest = (protocol.subranges[group.subrange_indices[end]].ratings for end in (0, -1))
        if lowest and lowest.start > MAX_START_RATING:
            raise InputError(
                f"The generator cannot fill {group.name}, which starts above a rating of {MAX_START_RATING}. "
                "Use real puzzles, with `sdlm build --source-dir`."
            )
        ratings = range(lowest.start, highest.stop) if lowest and highest else None
        quotas[PuzzleSpec(group.side, ratings)] += group.quota
    return {spec: (6 * quota + 4) // 5 for spec, quota in quotas.items()}


def write_pool(directory: Path, seed: int, puzzle_counts: dict[PuzzleSpec, int]) -> None:
    used_classes: set[bytes] = set()
    with show_progress("Generating puzzles", sum(puzzle_counts.values())) as advance:
        tables = {
            spec: create_table(sample_puzzles(seed, spec, count, used_classes, advance), spec)
            for spec, count in puzzle_counts.items()
        }
    for side in SIDES:
        if side_tables := [table for spec, table in tables.items() if spec.side == side]:
            with (directory / f"{side}.csv").open("wb") as file:
                file.write(",".join(side_tables[0].column_names).encode() + b"\n")
                options = arrow_csv.WriteOptions(include_header=False, quoting_style="none")
                arrow_csv.write_csv(pa.concat_tables(side_tables), file, options)


def sample_puzzles(
    seed: int, spec: PuzzleSpec, count: int, used_classes: set[bytes], advance: Callable[[int], None]
) -> Grids:
    """Return the first `count` puzzles of the sequence for `seed` and `spec` that have distinct solution classes.

    Classes in `used_classes` are skipped, and new ones are added to it. `advance` receives each batch's puzzle count.
    The result does not depend on the batch size or thread count.
    """
    stream_name = f"{seed}:{spec.side}:" + (f"{spec.ratings.start}-{spec.ratings.stop}" if spec.ratings else "unrated")
    max_batch_size = 1024 if spec.ratings and spec.ratings.start >= MIN_HARD_RATING else 4096

    def generate_batch(indices: range) -> tuple[Grids, list[bytes]]:
        candidates = generate_candidates(create_keys(stream_name, indices), spec.ratings)
        return candidates, compute_class_ids(search(candidates, 1).solutions).view("V32").ravel().tolist()

    puzzles: list[Grids] = []
    attempt_count = 0
    while len(puzzles) < count:
        expected_attempts = (count - len(puzzles)) * (attempt_count + 1) / (len(puzzles) + 1)
        batch_size = min(max_batch_size, int(expected_attempts / get_thread_count()) + 16)
        starts = range(attempt_count, attempt_count + batch_size * get_thread_count(), batch_size)
        previous_count, attempt_count = len(puzzles), starts.stop
        batches = (range(start, start + batch_size) for start in starts)
        for candidates, solution_classes in map_in_threads(generate_batch, batches):
            for puzzle, solution_class in zip(candidates, solution_classes, strict=True):
                if len(puzzles) < count and solution_class not in used_classes:
                    used_classes.add(solution_class)
                    puzzles.append(puzzle)
        advance(len(puzzles) - previous_count)
    return np.array(puzzles)


def generate_candidates(keys: Keys, ratings: range | None) -> Grids:
    """Return at most one puzzle for each of `keys`, with a rating in `ratings`. None gives easy puzzles."""
    if ratings is None:
        return generate_easy_puzzles(keys)
    if ratings.start >= MIN_HARD_RATING:
        puzzles = generate_hard_puzzles(keys, MIN_HARD_RATING + (ratings.start - MIN_HARD_RATING) / 3)
        return orient_puzzles(puzzles, ratings.start, ratings.stop)
    puzzles = generate_minimal_puzzles(keys)
    computed_ratings = rate(puzzles)
    is_in_range = (ratings.start <= computed_ratings) & (computed_ratings < ratings.stop)
    puzzles, computed_ratings = puzzles[is_in_range], computed_ratings[is_in_range]
    return puzzles[mean_rating(puzzles, computed_ratings) < max(MIN_HARD_RATING, ratings.stop)]


def create_table(puzzles: Grids, spec: PuzzleSpec) -> pa.Table:
    solutions, _, ratings = search(puzzles, 1)
    return pa.table(
        {
            "puzzle": format_grids(puzzles),
            "solution": format_grids(solutions),
            "source": pa.repeat(GENERATED_COLLECTION, len(puzzles)),
            "rating": pa.array(ratings, mask=np.full(len(puzzles), spec.ratings is None)),
        }
    )
