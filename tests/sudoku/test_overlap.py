import numpy as np

from sdlm import sudoku
from sdlm.sudoku.overlap import NO_OVERLAP, Solved, compute_class_ids, find_overlap
from tests import reference


def test_overlap_finds_the_closest_level(puzzles, solutions):
    def create_solved(grids):
        grid_solutions = sudoku.solve(np.array(grids))
        return Solved(np.array(grids), grid_solutions, compute_class_ids(grid_solutions))

    with_extra_clues = np.where(np.arange(81) < 20, solutions[1], puzzles[1])
    earlier = [with_extra_clues, puzzles[1], puzzles[2]]
    later = [
        puzzles[1],
        (10 - puzzles[1]) % 10,
        reference.apply_random_symmetry(puzzles[1], 0),
        solutions[2],
        puzzles[3],
    ]
    cross_overlap = find_overlap(create_solved(earlier), create_solved(later))
    assert (cross_overlap.levels.tolist(), cross_overlap.partners.tolist()) == (
        [0, 1, 2, 3, NO_OVERLAP],
        [1, 1, 1, 2, -1],
    )
    assert cross_overlap.count_by_level() == {"exact": 1, "digit_renamed": 2, "symmetry": 3, "solution_grid": 4}
    self_overlap = find_overlap(create_solved(earlier + later))
    assert self_overlap.levels.tolist() == [NO_OVERLAP, 3, NO_OVERLAP, 0, 1, 2, 3, NO_OVERLAP]
