"""Slow reference implementations of the SAT kernels on lists of clauses, and formula generators."""

import random
from itertools import combinations, product
from math import prod

from hypothesis import strategies as st

from sdlm.harness.sat.dimacs import Formula
from sdlm.harness.sat.propagation import CONFLICT, DECAY, MIN_BRANCH_WEIGHT, MIN_LITERAL_WEIGHT, WEIGHT_ITERATIONS
from sdlm.harness.sat.states import State

VARIABLE_COUNT = 8
literals = st.integers(1, VARIABLE_COUNT).flatmap(lambda variable: st.sampled_from([variable, -variable]))
degenerate_formulas = st.lists(st.lists(literals, max_size=5), max_size=12)  # with empty, unit and tautological clauses
open_formulas = st.lists(st.lists(literals, min_size=2, max_size=6, unique_by=abs), min_size=10, max_size=40)
formulas = degenerate_formulas | open_formulas


def enumerate_assignments():
    return map(set, product(*((variable, -variable) for variable in range(1, VARIABLE_COUNT + 1))))


def list_models(clauses):
    return [model for model in enumerate_assignments() if all(model & set(clause) for clause in clauses)]


def normalize_clauses(clauses):
    """Return `clauses` without duplicate literals and tautologies."""
    return [list(dict.fromkeys(clause)) for clause in clauses if not any(-literal in clause for literal in clause)]


def propagate_units(clauses, assumptions):
    """Return the literals that unit propagation of `assumptions` makes true, or None on a conflict."""
    true_literals = set(assumptions)
    while True:
        remaining_clauses = apply_assignment(clauses, true_literals)
        if [] in remaining_clauses or any(-literal in true_literals for literal in true_literals):
            return None
        if not (units := {clause[0] for clause in remaining_clauses if len(clause) == 1}):
            return true_literals
        true_literals |= units


def apply_assignment(clauses, true_literals):
    unsatisfied_clauses = [clause for clause in clauses if not true_literals & set(clause)]
    return [[literal for literal in clause if -literal not in true_literals] for clause in unsatisfied_clauses]


def simplify_clauses(clauses, cube):
    true_literals = propagate_units(normalize_clauses(clauses), cube)
    return [[]] if true_literals is None else apply_assignment(normalize_clauses(clauses), true_literals)


def compute_branch_weights(clauses):
    variables = sorted({abs(literal) for clause in clauses for literal in clause})
    weights = {sign * variable: 1 / DECAY for variable in variables for sign in (1, -1)}

    def weigh_reduced_clauses(true_literals):
        reduced = [clause for clause in clauses if any(-literal in true_literals for literal in clause)]
        return sum(prod(weights[literal] for literal in clause) for clause in apply_assignment(reduced, true_literals))

    for _ in range(WEIGHT_ITERATIONS):
        totals = {literal: weigh_reduced_clauses({literal}) for literal in weights}
        mean = sum(totals.values()) / len(totals)
        weights = {literal: min(max(total / mean / DECAY, MIN_LITERAL_WEIGHT), 1) for literal, total in totals.items()}

    def weigh_branch(literal):
        if (true_literals := propagate_units(clauses, [literal])) is None:
            return CONFLICT
        implied_weight = sum(map(weights.get, true_literals - {literal}))
        return MIN_BRANCH_WEIGHT + weigh_reduced_clauses(true_literals) + implied_weight

    return [[weigh_branch(variable), weigh_branch(-variable)] for variable in variables]


def run_dpll(clauses, select_variable, cube=()):
    """Return the number of decisions of a recursive search, and whether it finds a model."""
    remaining_clauses = simplify_clauses(clauses, cube)
    if remaining_clauses in ([], [[]]):
        return 0, remaining_clauses == []
    variable, node_count = select_variable(remaining_clauses), 1
    for literal in (variable, -variable):
        subtree_node_count, is_satisfiable = run_dpll(clauses, select_variable, (*cube, literal))
        node_count += subtree_node_count
        if is_satisfiable:
            return node_count, True
    return node_count, False


def generate_3sat(seed, variable_count, clause_count):
    rng, variables = random.Random(seed), range(1, variable_count + 1)
    return [[rng.choice((1, -1)) * variable for variable in rng.sample(variables, 3)] for _ in range(clause_count)]


def encode_pigeonhole(hole_count):
    """Return the unsatisfiable clauses that assign `hole_count + 1` pigeons to distinct holes."""
    at_least_one = [[hole_count * pigeon + hole + 1 for hole in range(hole_count)] for pigeon in range(hole_count + 1)]
    holes = zip(*at_least_one, strict=True)
    return at_least_one + [[-first, -second] for hole in holes for first, second in combinations(hole, 2)]


def create_state(clauses):
    return State.from_formula(Formula.from_clauses(clauses))


def format_dimacs(clauses):
    return Formula.from_clauses(clauses).format_dimacs()
