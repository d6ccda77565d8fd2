import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdlm import sudoku
from sdlm.sudoku.rng import create_keys
from tests import reference

CYCLIC_GRID = np.array(
    [(3 * (row % 3) + row // 3 + column) % 9 + 1 for row in range(9) for column in range(9)], np.uint8
)
SYMMETRIC_GRIDS = {
    "empty": np.zeros(81, np.uint8),
    "all ones": np.ones(81, np.uint8),
    "cyclic": CYCLIC_GRID,
    "cyclic without a digit": CYCLIC_GRID * (CYCLIC_GRID != 4),
    "one digit": CYCLIC_GRID * (CYCLIC_GRID == 4),
    "one row": CYCLIC_GRID * (np.arange(81) < 9),
    "one band": CYCLIC_GRID * (np.arange(81) < 27),
    "diagonal": np.diag(np.arange(1, 10, dtype=np.uint8)).ravel(),
}


def collect_forms_under_symmetries(grid):
    equivalents = np.array([grid, *(reference.apply_random_symmetry(grid, seed) for seed in range(8))])
    return {form.tobytes() for form in sudoku.canonical(equivalents)}


@given(index=st.integers(0, 999), clue_count=st.integers(0, 81), seed=st.integers(0, 2**32))
def test_equivalent_grids_have_one_form(solutions, index, clue_count, seed):
    grid = solutions[index] * (np.random.default_rng(seed).permutation(81) < clue_count)
    assert len(collect_forms_under_symmetries(grid)) == 1


@pytest.mark.parametrize("name", SYMMETRIC_GRIDS)
def test_symmetric_grids_have_one_form(name):
    assert len(collect_forms_under_symmetries(SYMMETRIC_GRIDS[name])) == 1


def test_the_form_is_equivalent_to_the_grid(puzzles, solutions):
    grids = np.array([puzzles[0], solutions[1], CYCLIC_GRID, SYMMETRIC_GRIDS["diagonal"]])
    forms = sudoku.canonical(grids)
    assert all(map(reference.are_equivalent, grids, forms, strict=True))
    assert not reference.are_equivalent(solutions[2], forms[1])


def test_equal_keys_transform_a_puzzle_and_its_solution_alike(puzzles, solutions):
    keys = create_keys("test", range(len(puzzles)))
    transformed = sudoku.transform_grids(puzzles, keys)
    assert (transformed != puzzles).any(axis=1).all()
    assert (sudoku.solve(transformed) == sudoku.transform_grids(solutions, keys)).all()
    assert (sudoku.canonical(transformed) == sudoku.canonical(puzzles)).all()
