import numpy as np

from sdlm import sudoku
from sdlm.sudoku.clues import remove_redundant_clues
from sdlm.sudoku.generator import MOVES_PER_STEP, sample_neighbors
from sdlm.sudoku.rng import create_keys, derive_keys, draw_bits, sample_permutations


def remove_clues_by_search(puzzles, cell_order):
    puzzles, rows = puzzles.copy(), np.arange(len(puzzles))
    for cells in cell_order.T:
        digits = puzzles[rows, cells]
        puzzles[rows, cells] = 0
        puzzles[rows, cells] = digits * (sudoku.count_solutions(puzzles) > 1)
    return puzzles


def test_removal_matches_a_search_for_every_clue(puzzles, solutions):
    grids, grid_solutions = np.vstack([solutions[::5], puzzles[::20]]), np.vstack([solutions[::5], solutions[::20]])
    cell_order = sample_permutations(create_keys("order", range(len(grids))), 81)
    expected = remove_clues_by_search(grids, cell_order)
    assert (remove_redundant_clues(grids, grid_solutions, cell_order) == expected).all()


def create_neighbor(puzzle, solution, key):
    clue_cells, empty_cells, neighbor = np.flatnonzero(puzzle), np.flatnonzero(puzzle == 0), puzzle.copy()
    neighbor[clue_cells[int(key) % len(clue_cells)]] = 0
    for purpose in ("first", "second", "third"):
        cell = empty_cells[int(derive_keys(key[None], purpose)[0]) % len(empty_cells)]
        neighbor[cell] = solution[cell]
    return neighbor


def test_only_neighbors_with_several_solutions_are_omitted(puzzles, solutions):
    parents, parent_solutions = puzzles[::50].copy(), solutions[::50].copy()
    keys = draw_bits(create_keys("moves", range(len(parents))), MOVES_PER_STEP)
    expected = np.array(
        [create_neighbor(parents[row], parent_solutions[row], key) for (row, _), key in np.ndenumerate(keys)]
    )
    neighbors, moves = sample_neighbors(parents, parent_solutions, keys)
    assert (neighbors == expected[moves]).all()
    assert len(moves) < 0.9 * len(expected)
    assert (sudoku.count_solutions(np.delete(expected, moves, axis=0)) == 2).all()
