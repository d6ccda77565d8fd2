import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdlm import sudoku
from sdlm.errors import InputError
from tests import reference


def list_digits(mask):
    return [digit for digit in range(1, 10) if mask >> digit - 1 & 1]


@pytest.mark.parametrize("stage", sudoku.STAGES)
def test_sets_match_the_stored_vectors(read_vectors, stage):
    rows = read_vectors("lookahead.csv")
    grids = reference.parse_grids(row["grid"] for row in rows)
    for row, grid, sets in zip(rows, grids, sudoku.consistent_values(grids, stage), strict=True):
        formatted_sets = [
            "-" if clue else reference.format_grid(list_digits(mask)) or "0"
            for clue, mask in zip(grid, sets, strict=True)
        ]
        assert " ".join(formatted_sets) == row[f"stage{stage}"]


@given(
    index=st.integers(0, 999),
    stage=st.sampled_from(sudoku.STAGES),
    empty_cells=st.sets(st.integers(0, 35), max_size=14),
    changes=st.dictionaries(st.integers(0, 80), st.integers(1, 9), max_size=1),
)
def test_sets_match_the_reference_including_invalid_grids(solutions, index, stage, empty_cells, changes):
    grid = [0 if cell in empty_cells else changes.get(cell, int(digit)) for cell, digit in enumerate(solutions[index])]
    sets = sudoku.consistent_values(np.array([grid], np.uint8), stage)[0]
    assert list(map(list_digits, sets)) == [
        [] if grid[cell] else list(reference.iter_consistent_digits(grid, cell, stage)) for cell in range(81)
    ]


def test_the_empty_grid_allows_every_digit():
    assert (sudoku.consistent_values(np.zeros((1, 81), np.uint8), 3) == 511).all()


def test_an_invalid_stage_is_rejected(puzzles):
    with pytest.raises(InputError, match="1, 2 or 3"):
        sudoku.consistent_values(puzzles, 4)
