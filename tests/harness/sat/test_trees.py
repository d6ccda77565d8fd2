import pytest
from hypothesis import given

from sdlm.harness.sat.heuristics import HEURISTICS, create_reference_selector
from sdlm.harness.sat.trees import Tree, run_dpll, split_into_cubes
from tests.harness.sat import reference
from tests.harness.sat.reference import create_state, generate_3sat


@pytest.mark.parametrize("name", HEURISTICS)
@given(clauses=reference.formulas)
def test_cubes_cover_every_model_once(name, clauses):
    tree = Tree(create_state(clauses))
    split_into_cubes([tree], create_reference_selector(name), 3)
    assert max(map(len, tree.cubes)) <= 3
    assert all(sum(map(assignment.issuperset, tree.cubes)) == 1 for assignment in reference.enumerate_assignments())
    for model in reference.list_models(clauses):
        (cube,) = filter(model.issuperset, tree.cubes)
        assert tree.root.apply_cube(cube).to_formula(keep_numbers=True).is_satisfied_by(model)


@pytest.mark.parametrize("name", HEURISTICS)
def test_batched_searches_have_the_node_counts_of_recursive_ones(name):
    def select_variable(clauses):
        state = create_state(clauses)
        return int(state.variables[HEURISTICS[name](state).argmax()])

    formulas = [generate_3sat(seed, 16, 72) for seed in range(12)]
    trees = [Tree(create_state(clauses)) for clauses in formulas]
    split_into_cubes(trees, create_reference_selector(name), 2)
    run_dpll(trees, create_reference_selector(name), 1000)
    expected = [reference.run_dpll(clauses, select_variable) for clauses in formulas]
    assert {is_satisfiable for _, is_satisfiable in expected} == {True, False}
    assert [(tree.node_count, tree.is_solved) for tree in trees] == [(node_count, True) for node_count, _ in expected]


def test_cubes_do_not_depend_on_the_batch_size(monkeypatch):
    large_batch_tree, small_batch_tree = (Tree(create_state(generate_3sat(0, 80, 300))) for _ in range(2))
    split_into_cubes([large_batch_tree], create_reference_selector("lookahead"), 5)
    monkeypatch.setattr("sdlm.harness.sat.trees.LITERALS_PER_BATCH", 2000)
    split_into_cubes([small_batch_tree], create_reference_selector("lookahead"), 5)
    assert large_batch_tree.cubes == small_batch_tree.cubes
    assert len(large_batch_tree.cubes) > 16


def test_a_search_stops_at_its_budget():
    tree = Tree(create_state(generate_3sat(0, 80, 400)))
    run_dpll([tree], create_reference_selector("random"), 5)
    assert (tree.node_count, tree.is_solved) == (5, False)
