"""Comparison with values that other programs computed on public puzzles."""

import numpy as np
import pytest

from sdlm import sudoku
from sdlm.puzzles import read_rows
from sdlm.sudoku.overlap import Solved, compute_class_ids, find_overlap


@pytest.fixture(scope="module")
def read_column(real_data):
    def concatenate_batches(name, column="puzzles"):
        return np.concatenate([getattr(rows, column) for rows in read_rows(real_data / "sudoku" / name)])

    return concatenate_batches


def create_solved(puzzles):
    solutions = sudoku.solve(puzzles)
    return Solved(puzzles, solutions, compute_class_ids(solutions))


def compute_class_sizes(grids):
    return np.unique(compute_class_ids(grids).view("V32"), return_counts=True)[1]


def test_ratings_agree_with_tdoku(read_column):
    names = ("extreme_test_20k.csv", "extreme_train_1k.csv")
    official_ratings = np.concatenate([read_column(name, "ratings") for name in names])
    is_equal = np.concatenate([sudoku.rate(read_column(name)) for name in names]) == official_ratings
    assert (is_equal.sum(), len(is_equal)) == (20_899, 21_000)
    assert (is_equal[official_ratings < 20].sum(), (official_ratings < 20).sum()) == (11_437, 11_450)


@pytest.mark.parametrize(
    ("name", "puzzle_class_count", "solution_class_count"),
    [
        ("extreme_test_20k.csv", 20_000, 16_210),
        ("extreme_train_1k.csv", 1_000, 991),
        ("original_test_1k.csv", 1_000, 1_000),
        ("17_clue.txt", 49_158, 46_301),
        ("forum_hardest_11plus.txt", 48_766, None),
        ("top1465.txt", 1_464, None),
    ],
)
def test_equivalence_classes(read_column, name, puzzle_class_count, solution_class_count):
    result = sudoku.search(read_column(name))
    assert (result.counts == 1).all()
    assert len(compute_class_sizes(read_column(name))) == puzzle_class_count
    assert solution_class_count is None or len(compute_class_sizes(result.solutions)) == solution_class_count


def test_overlap_with_the_extreme_test_set(read_column):
    extreme = create_solved(read_column("extreme_test_20k.csv"))
    assert compute_class_sizes(extreme.solutions).max() == 121
    assert (
        find_overlap(create_solved(read_column("extreme_train_1k.csv")), extreme).count_by_level()["solution_grid"] == 0
    )
    assert (
        find_overlap(create_solved(read_column("forum_hardest_11plus.txt")), extreme).count_by_level()["symmetry"]
        == 242
    )
    counts = find_overlap(create_solved(read_column("17_clue.txt")), extreme).count_by_level()
    assert (counts["exact"], counts["symmetry"]) == (0, 216)
    levels, partners = find_overlap(extreme, create_solved(read_column("original_test_1k.csv")))
    assert (np.flatnonzero(levels <= 2).tolist(), partners[188]) == ([188], 13_324)


def test_puzzles_with_multiple_solutions(read_column):
    assert sudoku.count_solutions(read_column("multi_solution.txt")).tolist() == [2] * 10_000
