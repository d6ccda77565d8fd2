from statistics import median

import numpy as np
import pytest

from sdlm import sudoku
from sdlm.builder import generate
from sdlm.builder.sources import generated
from sdlm.builder.sources.generated import ensure_built_in_pool
from sdlm.errors import InputError
from sdlm.protocol import load_protocol
from tests import reference
from tests.releases import read_directory_files


def filter_puzzles(source_rows, low=None, high=None, sides=("train", "test")):
    """Return the puzzles with a rating in [`low`, `high`), or the unrated ones if `low` is None."""
    rows = [row for side in sides for row in source_rows[side]]
    matching_rows = [
        row
        for row in rows
        if (low is None if not row["rating"] else low is not None and low <= int(row["rating"]) < high)
    ]
    return reference.parse_grids(row["puzzle"] for row in matching_rows)


def test_puzzles_have_unique_solutions_distinct_classes_and_correct_ratings(source_rows):
    rows = source_rows["train"] + source_rows["test"]
    solutions, counts, ratings = sudoku.search(reference.parse_grids(row["puzzle"] for row in rows))
    assert (counts == 1).all()
    assert list(map(reference.format_grid, solutions)) == [row["solution"] for row in rows]
    assert len(np.unique(sudoku.canonical(solutions), axis=0)) == len(rows)
    assert ratings.tolist() == [int(row["rating"] or 0) for row in rows]


def test_pool_exceeds_the_quotas_by_20_percent(source_rows):
    assert len(filter_puzzles(source_rows, 1, 5, ["train"])) >= 1.2 * (512 + 64)
    assert len(filter_puzzles(source_rows, 4, 5, ["test"])) >= 1.2 * 25
    assert len(filter_puzzles(source_rows, 16, 20, ["test"])) >= 1.2 * (25 + 100)


def test_unrated_puzzles_are_solved_by_naked_singles(source_rows):
    puzzles = filter_puzzles(source_rows)
    assert set((puzzles > 0).sum(axis=1)) == set(range(31, 37))
    for grid in puzzles[::20].tolist():
        for _ in range(50):
            sets = [
                [digit] if digit else list(reference.iter_consistent_digits(grid, cell, 1))
                for cell, digit in enumerate(grid)
            ]
            grid = [values[0] if len(values) == 1 else 0 for values in sets]
        assert all(grid)


def test_rated_puzzles_are_minimal(source_rows):
    puzzles = filter_puzzles(source_rows, 0, 20)
    rows, cells = np.nonzero(puzzles)
    without_one_clue = puzzles[rows] * (np.arange(81) != cells[:, None])
    assert (sudoku.count_solutions(without_one_clue) == 2).all()


def test_mean_ratings_match_the_buckets_and_increase(source_rows):
    assert (
        sudoku.mean_rating(filter_puzzles(source_rows, 0, 5)).max()
        < 5
        <= sudoku.mean_rating(filter_puzzles(source_rows, 5, 20)).min()
    )
    rating_ranges = [ratings for _, ratings in load_protocol("small").subranges if ratings]
    medians = [
        median(sudoku.mean_rating(filter_puzzles(source_rows, ratings.start, ratings.stop)))
        for ratings in rating_ranges
    ]
    assert medians == sorted(set(medians))


def test_different_seeds_share_no_puzzle(small_source, tmp_path):
    def read_puzzles(directory):
        return {line[:81] for path in directory.iterdir() for line in path.read_text().splitlines()[1:]}

    assert not read_puzzles(generate(tmp_path / "other", 1, "small")) & read_puzzles(small_source)


def test_corrupt_cached_pool_is_regenerated(small_source, tmp_path, monkeypatch):
    monkeypatch.setenv("SDLM_CACHE_DIR", str(tmp_path))
    pool = ensure_built_in_pool(load_protocol("small"))
    (pool / "train.csv").write_bytes((pool / "train.csv").read_bytes()[:-400])
    assert read_directory_files(ensure_built_in_pool(load_protocol("small"))) == read_directory_files(small_source)


def test_bucket_above_the_maximum_rating_is_refused(tmp_path):
    (tmp_path / "hard.toml").write_text("buckets.r50_99 = [50, 100]\nsplits.test.r50_99 = 5")
    with pytest.raises(InputError, match="cannot fill r50_99"):
        generate(tmp_path / "pool", protocol=tmp_path / "hard.toml")


def test_file_added_during_generation_is_kept(tmp_path, monkeypatch):
    write_pool = generated.write_pool

    def add_file_and_write_pool(*arguments):
        (tmp_path / "pool/notes.txt").write_text("user data")
        write_pool(*arguments)

    monkeypatch.setattr(generated, "write_pool", add_file_and_write_pool)
    (tmp_path / "pool").mkdir()
    (tmp_path / "tiny.toml").write_text("buckets.original = []\nsplits.train.original = 5")
    with pytest.raises(InputError, match="not empty"):
        generate(tmp_path / "pool", protocol=tmp_path / "tiny.toml")
    assert read_directory_files(tmp_path / "pool") == {"notes.txt": b"user data"}
