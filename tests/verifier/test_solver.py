import random
from itertools import islice

import pytest

from sdlm.verifier import solver
from sdlm.verifier.grids import VALID, compute_validity_codes
from sdlm.verifier.solver import has_unique_solution, solve_puzzles

UNITS = [{(0, cell // 9), (1, cell % 9), (2, cell // 27, cell % 9 // 3)} for cell in range(81)]
PEERS = [[other for other in range(81) if other != cell and UNITS[cell] & UNITS[other]] for cell in range(81)]


def enumerate_reference_solutions(puzzle):
    candidates = {cell: set("123456789") - {puzzle[peer] for peer in PEERS[cell]} for cell in range(81)}
    if any(digit not in candidates[cell] for cell, digit in enumerate(puzzle) if digit != "0"):
        return
    if "0" not in puzzle:
        yield puzzle
        return
    cell = min((cell for cell in range(81) if puzzle[cell] == "0"), key=lambda cell: len(candidates[cell]))
    for digit in candidates[cell]:
        yield from enumerate_reference_solutions(puzzle[:cell] + digit + puzzle[cell + 1 :])


@pytest.fixture(params=[solver.RESTART_GUESSES, 1], ids=["default", "frequent restarts"])
def restart_limit(request, monkeypatch):
    monkeypatch.setattr(solver, "RESTART_GUESSES", request.param)


@pytest.mark.usefixtures("restart_limit")
def test_finds_the_unique_solution_of_each_vector(vectors, to_grids):
    counts, solutions = solve_puzzles(to_grids(row["puzzle"] for row in vectors))
    assert (counts == 1).all()
    assert (solutions == to_grids(row["solution"] for row in vectors)).all()


@pytest.mark.usefixtures("restart_limit")
def test_solution_counts_match_the_reference_solver(vectors, to_grids):
    rng = random.Random(0)
    puzzles = []
    for row in vectors[:90]:
        cells = [digit if rng.random() < 0.5 else "0" for digit in row["solution"]]
        if rng.random() < 0.4:
            cell = cells.index("0")
            cells[cell] = rng.choice(sorted(set("123456789") - {cells[peer] for peer in PEERS[cell]}))
        puzzles.append("".join(cells))
    expected = [len(list(islice(enumerate_reference_solutions(puzzle), 2))) for puzzle in puzzles]
    counts, solutions = solve_puzzles(to_grids(puzzles))
    assert set(expected) == {0, 1, 2}
    assert counts.tolist() == expected
    assert (compute_validity_codes(to_grids(puzzles), solutions)[counts > 0] == VALID).all()


@pytest.mark.parametrize("peer", [8, 72, 10])
def test_conflicting_clues_have_no_solution(to_grids, peer):
    assert solve_puzzles(to_grids(["5" + "0" * (peer - 1) + "5" + "0" * (80 - peer)]))[0].tolist() == [0]


def test_restarts_find_a_contradiction_in_a_sparse_puzzle(to_grids, apply_symmetry):
    # Row 4 and column 8 each have 5, 7 and 9 outside the box where they cross, and it has two other empty cells.
    puzzle = "000000070000000000000000000005790000000000803000000000000000050000000090000000000"
    puzzles = to_grids([puzzle, *(apply_symmetry(puzzle)[0] for _ in range(20))])
    counts, solutions = solve_puzzles(puzzles)
    assert not counts.any()
    assert not solutions.any()
    assert not has_unique_solution(puzzles[0])


def test_restarts_find_solutions_of_a_sparse_puzzle(to_grids):
    # No puzzle with fewer than 17 clues has exactly one solution.
    puzzles = to_grids(["005000040600000000310000000004000000000400000000000000000000000000590008700000001"])
    counts, solutions = solve_puzzles(puzzles)
    assert counts.tolist() == [2]
    assert compute_validity_codes(puzzles, solutions).tolist() == [VALID]


def test_empty_grid_has_several_solutions(to_grids):
    assert solve_puzzles(to_grids(["0" * 81]))[0].tolist() == [2]


def test_real_puzzles_with_several_solutions_count_as_2(real_data, to_grids):
    lines = (real_data / "sudoku/multi_solution.txt").read_text().splitlines()
    assert solve_puzzles(to_grids(line for line in lines if not line.startswith("#")))[0].tolist() == [2] * 10_000
