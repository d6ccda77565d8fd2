from sdlm.harness.policies.selector.config import REFERENCE_SELECTORS
from sdlm.harness.sat.heuristics import HEURISTICS, compute_lookahead_scores, compute_occurrence_scores
from tests.harness.sat.reference import create_state


def test_the_selector_option_lists_every_heuristic():
    assert tuple(HEURISTICS) == REFERENCE_SELECTORS


def test_lookahead_prefers_a_variable_whose_literals_both_fail():
    clauses = [[1, 2, 3], [-1, 2, 4], [-2, 3, 4], [-3, 1], [5, 6], [5, -6], [-5, 7], [-5, -7]]
    scores = compute_lookahead_scores(create_state(clauses))
    assert scores[:4].max() < scores[4]


def test_occurrence_is_jeroslow_wang():
    state = create_state([[1, -2], [-1, 2, 3], [3, 4, -1]])
    assert compute_occurrence_scores(state).tolist() == [0.5, 0.375, 0.25, 0.125]
