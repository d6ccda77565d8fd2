import numpy as np
import pytest
from hypothesis import given, settings

from sdlm.harness.sat.heuristics import compute_lookahead_scores
from tests.harness.sat import reference
from tests.harness.sat.reference import create_state, generate_3sat


@settings(max_examples=150)
@given(reference.formulas)
def test_a_state_is_the_formula_simplified_under_its_cube(clauses):
    states = [root := create_state(clauses)]
    for state in states:
        expected = reference.simplify_clauses(clauses, state.cube)
        assert state.to_formula(keep_numbers=True).to_clauses() == expected
        variables = sorted({abs(literal) for clause in expected for literal in clause})
        new_literals = {sign * old: sign * new for new, old in enumerate(variables, 1) for sign in (1, -1)}
        assert state.to_formula().to_clauses() == [[new_literals[literal] for literal in clause] for clause in expected]
        if state.is_open and len(state.cube) < 3:
            states += [root.apply_cube((*state.cube, sign * variables[len(variables) // 2])) for sign in (1, -1)]


@settings(max_examples=150)
@given(reference.open_formulas)
def test_branch_weights_match_the_reference(clauses):
    np.testing.assert_allclose(
        create_state(clauses).compute_branch_weights(), reference.compute_branch_weights(clauses)
    )


@pytest.mark.parametrize("seed", range(3))
def test_branch_weights_match_the_reference_along_a_search_path(seed):
    state = root = create_state(generate_3sat(seed, 40, 170))
    while state.is_open:
        expected = reference.compute_branch_weights(state.to_formula().to_clauses())
        np.testing.assert_allclose(state.compute_branch_weights(), expected)
        variable = int(state.variables[compute_lookahead_scores(state).argmax()])
        state = root.apply_cube((*state.cube, (-1) ** seed * variable))
