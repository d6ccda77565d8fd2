import csv
from itertools import permutations, product

import numpy as np
import pytest

from sdlm.verifier import equivalence
from sdlm.verifier.equivalence import (
    OVERLAP_LEVELS,
    are_equivalent_solutions,
    compute_fingerprints,
    compute_overlap_labels,
)
from sdlm.verifier.solver import solve_puzzles

# The grid with the most symmetries: 648.
SYMMETRIC_GRID = "".join(
    str((3 * ((row + column // 3) % 3) + (row // 3 + column) % 3) + 1) for row in range(9) for column in range(9)
)
LINE_ORDERS = np.array(
    [
        [3 * band + line for band, lines in zip(bands, line_orders, strict=True) for line in lines]
        for bands in permutations(range(3))
        for line_orders in product(permutations(range(3)), repeat=3)
    ]
)


def are_equivalent_by_brute_force(first, second):
    """Return whether some transposition, column order, digit map and row order maps `first` onto `second`."""
    target = second.reshape(9, 9)
    for grid, columns in product((first.reshape(9, 9), first.reshape(9, 9).T), LINE_ORDERS):
        permuted = grid[:, columns]
        for top in range(9):
            digit_map = np.zeros(10, np.uint8)
            digit_map[permuted[top]] = target[0]
            rows = {line.tobytes(): index for index, line in enumerate(digit_map[permuted])}
            order = [rows.get(line.tobytes()) for line in target]
            if None not in order and order in LINE_ORDERS.tolist():
                return True
    return False


def find_shared_levels(to_grids, *rows):
    labels = compute_overlap_labels(to_grids(puzzle for puzzle, _ in rows), to_grids(solution for _, solution in rows))
    return tuple(level for level in OVERLAP_LEVELS if labels[level][0] == labels[level][1])


@pytest.mark.parametrize("transposed", [False, True])
def test_transformed_puzzles_share_a_symmetry_label(vectors, to_grids, apply_symmetry, transposed):
    rows = [(row["puzzle"], row["solution"]) for row in vectors[:200]]
    rows += [apply_symmetry(*row, transposed=transposed) for row in rows]
    labels = compute_overlap_labels(to_grids(row[0] for row in rows), to_grids(row[1] for row in rows))
    assert (labels["symmetry"][:200] == labels["symmetry"][200:]).all()
    assert len(set(labels["digit_renamed"])) == 400


def test_each_level_implies_the_later_ones(vectors, to_grids, apply_symmetry):
    row = puzzle, solution = vectors[0]["puzzle"], vectors[0]["solution"]
    renamed = [text.translate(str.maketrans("12", "21")) for text in row]
    assert find_shared_levels(to_grids, row, row) == OVERLAP_LEVELS
    assert find_shared_levels(to_grids, row, renamed) == OVERLAP_LEVELS[1:]
    assert find_shared_levels(to_grids, row, apply_symmetry(*row)) == OVERLAP_LEVELS[2:]
    assert find_shared_levels(to_grids, row, apply_symmetry(solution[:9] + puzzle[9:], solution)) == OVERLAP_LEVELS[3:]
    assert find_shared_levels(to_grids, row, (vectors[1]["puzzle"], vectors[1]["solution"])) == ()


def test_search_agrees_with_brute_force(vectors, to_grids, apply_symmetry):
    solution = vectors[0]["solution"]
    modified = list(SYMMETRIC_GRID)
    modified[0:9:3], modified[9:18:3] = (
        modified[9:18:3],
        modified[0:9:3],
    )  # the same three digits, so the grid stays valid
    modified = "".join(modified)
    pairs = [
        to_grids([solution, *apply_symmetry(solution)]),
        to_grids([solution, vectors[1]["solution"]]),
        to_grids([SYMMETRIC_GRID, modified]),
    ]
    assert (
        [are_equivalent_solutions(*pair) for pair in pairs]
        == [are_equivalent_by_brute_force(*pair) for pair in pairs]
        == [True, False, False]
    )


def test_search_resolves_fingerprint_collisions(vectors, to_grids, apply_symmetry, monkeypatch):
    monkeypatch.setattr(equivalence, "compute_fingerprints", lambda solutions: np.zeros(len(solutions), np.int64))
    texts = [row["solution"] for row in vectors[:20]]
    solutions = to_grids(texts + apply_symmetry(*texts))
    assert compute_overlap_labels(solutions, solutions)["solution_grid"].tolist() == [*range(20), *range(20)]


def test_automorphisms_of_the_solution_make_puzzles_equivalent(to_grids, apply_symmetry):
    # They map any cell to any other, so the 81 puzzles that lack one cell are all equivalent.
    rows = [
        apply_symmetry(SYMMETRIC_GRID[:cell] + "0" + SYMMETRIC_GRID[cell + 1 :], SYMMETRIC_GRID) for cell in range(81)
    ]
    rows.append(("00" + SYMMETRIC_GRID[2:], SYMMETRIC_GRID))
    labels = compute_overlap_labels(to_grids(row[0] for row in rows), to_grids(row[1] for row in rows))
    assert (len(set(labels["solution_grid"])), len(set(labels["symmetry"]))) == (1, 2)


def test_class_counts_of_real_data_match_known_values(real_data, to_grids):
    extreme = list(csv.DictReader((real_data / "sudoku/extreme_test_20k.csv").read_text().splitlines()))
    lines = (real_data / "sudoku/17_clue.txt").read_text().splitlines()
    puzzles = to_grids([row["question"] for row in extreme] + [line for line in lines if not line.startswith("#")])
    solutions = np.vstack([to_grids(row["answer"] for row in extreme), solve_puzzles(puzzles[20_000:])[1]])
    labels = compute_overlap_labels(puzzles, solutions)
    assert len(set(labels["solution_grid"][:20_000])) == len(set(compute_fingerprints(solutions[:20_000]))) == 16_210
    assert len(set(labels["solution_grid"][20_000:])) == 46_301
    assert np.isin(labels["symmetry"][:20_000], labels["symmetry"][20_000:]).sum() == 216
