from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdlm import sudoku
from sdlm.errors import InputError
from tests import reference


def test_search_matches_the_stored_vectors(read_vectors, puzzles, solutions):
    result = sudoku.search(puzzles)
    assert result.ratings.tolist() == [int(row["rating"]) for row in read_vectors("ratings.csv")]
    assert (result.solutions == solutions).all()
    assert (result.counts == 1).all()


@given(index=st.integers(0, 999), changes=st.dictionaries(st.integers(0, 80), st.integers(0, 9), max_size=2))
def test_rating_matches_the_reference_including_invalid_puzzles(puzzles, index, changes):
    puzzle = puzzles[index].copy()
    puzzle[list(changes)] = list(changes.values())
    assert sudoku.rate(puzzle[None])[0] == reference.compute_rating(puzzle.tolist())


@given(index=st.integers(0, 999), seed=st.integers(0, 2**32))
def test_counts_agree_with_backtracking(solutions, index, seed):
    puzzle = solutions[index] * (np.random.default_rng(seed).random(81) < 0.45)
    expected = list(islice(reference.iter_solutions(puzzle.tolist()), 12))
    assert sudoku.count_solutions(puzzle[None], limit=12)[0] == len(expected)
    assert sudoku.solves(puzzle[None], sudoku.solve(puzzle[None]))[0]


def test_a_puzzle_without_a_solution():
    result = sudoku.search(reference.parse_grids(["11" + "0" * 79, "1" * 81]))
    assert (result.counts.tolist(), result.ratings.tolist(), result.solutions.any()) == ([0, 0], [-1, -1], False)


@pytest.mark.parametrize("batch_size", [0, 1, 31, 33, 9000])
def test_results_do_not_depend_on_the_batch(puzzles, batch_size):
    rows = np.arange(batch_size) * 7 % len(puzzles)
    for function in (sudoku.rate, sudoku.solve, sudoku.canonical, sudoku.mean_rating, sudoku.obeys_rules):
        assert np.array_equal(function(puzzles[rows]), function(puzzles)[rows])


def test_mean_rating_is_the_same_for_equivalent_puzzles(puzzles):
    transformed = np.array([reference.apply_random_symmetry(puzzle, seed) for seed, puzzle in enumerate(puzzles)])
    means = sudoku.mean_rating(puzzles)
    assert (sudoku.rate(transformed) != sudoku.rate(puzzles)).any()
    assert (sudoku.mean_rating(transformed) == means).all()
    assert ((means == 0) == (sudoku.rate(transformed) == 0)).all()
    assert (means % 1 > 0).any()


@given(cells=st.dictionaries(st.integers(0, 80), st.integers(1, 9), max_size=8))
def test_obeys_rules_matches_the_reference(cells):
    grid = [cells.get(cell, 0) for cell in range(81)]
    assert sudoku.obeys_rules(np.array([grid], np.uint8))[0] == reference.obeys_rules(grid)


def test_solves_requires_a_full_valid_board_with_the_clues(puzzles, solutions):
    boards = np.array([solutions[0], puzzles[0], solutions[1], np.where(puzzles[0], puzzles[0], 1)])
    assert sudoku.solves(puzzles[[0] * 4], boards).tolist() == [True, False, False, False]


@pytest.mark.parametrize("function", [sudoku.solve, sudoku.canonical, sudoku.mean_rating, sudoku.obeys_rules])
@pytest.mark.parametrize(
    ("grids", "message"),
    [
        ([[0] * 81], "NumPy array of uint8"),
        (np.zeros((1, 81)), "not an array of float64"),
        (np.zeros(81, np.uint8), r"shape \(n, 81\)"),
        (np.full((2, 81), 48, np.uint8), "Grid 0 contains 48"),
    ],
)
def test_invalid_arrays_are_rejected(function, grids, message):
    with pytest.raises(InputError, match=message):
        function(grids)


def test_any_memory_layout_works(puzzles):
    assert (sudoku.rate(np.asfortranarray(puzzles)[::-2]) == sudoku.rate(puzzles)[::-2]).all()
