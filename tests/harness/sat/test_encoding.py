import pytest

from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.sat.encoding import encode_puzzles, encode_rules
from tests.harness.sat import reference


def test_the_only_model_of_a_puzzle_is_its_solution(small_release):
    solvers = pytest.importorskip("pysat.solvers")
    dataset = load_dataset(small_release, "test_ood_confirm").sample_rows(4)
    puzzles, solutions = dataset.parse_column("puzzle"), dataset.parse_column("solution")
    for puzzle, solution, state in zip(puzzles, solutions, encode_puzzles(puzzles), strict=True):
        clues = [9 * cell + int(digit) for cell, digit in enumerate(puzzle) if digit]
        implied_literals = reference.propagate_units(encode_rules().to_clauses(), clues)
        open_variables = [variable for variable in range(1, 730) if not {variable, -variable} & implied_literals]
        with solvers.Cadical195(bootstrap_with=state.to_formula(keep_numbers=True).to_clauses()) as solver:
            (model,) = solver.enum_models()
        expected = [solution[(variable - 1) // 9] == (variable - 1) % 9 + 1 for variable in open_variables]
        assert [literal > 0 for literal in model] == expected
