"""The answer columns of the selector task."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sdlm.sudoku.text import parse_grids

from ..api.task import Columns, InputKind
from ..sat.dimacs import parse_dimacs
from ..sat.encoding import encode_puzzles
from ..sat.heuristics import Selector, compute_lookahead_scores
from ..sat.solver_pool import solve_cubes
from ..sat.states import State
from ..sat.trees import Tree, query_selector, run_dpll, split_into_cubes

TOP_COUNT = 5
TIE_RATIO = 1 - 1e-9  # of the best score; sums in another order differ by less
CONFLICT_LIMIT = 1_000_000  # for one call of CaDiCaL, so that one hard formula cannot stall a run


def create_root_states(texts: pa.ChunkedArray, input_kind: InputKind) -> list[State]:
    if input_kind == "puzzle":
        return encode_puzzles(parse_grids(texts)[0])
    if input_kind == "state":
        return [
            State.from_formula_without_propagation(parse_dimacs(text, "A state")[0], text) for text in texts.to_pylist()
        ]
    return [State.from_formula(parse_dimacs(text, "A formula")[0]) for text in texts.to_pylist()]


def create_trees(selector: Selector, texts: pa.ChunkedArray, input_kind: InputKind) -> list[Tree]:
    """Return a tree for each of `texts`, with the choice of `selector` at its root."""
    trees = list(map(Tree, create_root_states(texts, input_kind)))
    query_selector(selector, [(tree, tree.root) for tree in trees])
    return trees


def run_searches(trees: list[Tree], selector: Selector, depth: int, budget: int) -> Columns:
    """Cube `trees` to `depth`, search them for up to `budget` nodes, and return the costs."""
    split_into_cubes(trees, selector, depth)
    run_dpll(trees, selector, budget)
    columns = {"nodes": [tree.node_count for tree in trees], "solved": [tree.is_solved for tree in trees]}
    return columns | count_conflicts(trees)


def describe_root_choices(trees: list[Tree], with_expert: bool) -> Columns:
    """Return each root's size and top choices, and the selector's costs so far. A pass is one state that it scored."""
    return {
        "variables": [len(tree.root.variables) for tree in trees],
        "characters": [len(tree.root.text or tree.root.to_formula().format_dimacs()) for tree in trees],
        "top": pa.array([tree.root.variables[rank_root_variables(tree)] for tree in trees], pa.list_(pa.int32())),
        "input_tokens": [tree.root_scores.token_count if tree.root_scores else 0 for tree in trees],
        "refused": [tree.is_refused for tree in trees],
        **(compare_with_expert(trees) if with_expert else {}),
        "passes": [len(tree.decisions) for tree in trees],
        "tokens": [tree.token_count for tree in trees],
        "flops": [tree.flops for tree in trees],
        "cut": [tree.truncated_state_count for tree in trees],
    }


def rank_root_variables(tree: Tree) -> list[int]:
    """Return the indices of the TOP_COUNT best-scored variables at the root, the lowest index first on a tie."""
    if not tree.root_scores:
        return []
    top_indices = np.argsort(-tree.root_scores.scores, kind="stable")[:TOP_COUNT]
    return [int(index) for index in top_indices if tree.root_scores.scores[index] > -np.inf]


def find_best_scores(scores: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return a mask of the `scores` that tie for the maximum."""
    return np.asarray(scores >= TIE_RATIO * scores.max(initial=0))


def compare_with_expert(trees: list[Tree]) -> Columns:
    """Return lookahead's best variables at each root, and its score of the selector's choice relative to theirs."""
    best_variables, score_ratios = [], []
    for tree in trees:
        scores = compute_lookahead_scores(tree.root) if tree.root.is_open else np.empty(0)
        best_variables.append(tree.root.variables[find_best_scores(scores)])
        score_ratios.append(scores[rank_root_variables(tree)[0]] / scores.max() if tree.root_scores else 0.0)
    return {"expert": pa.array(best_variables, pa.list_(pa.int32())), "expert_score": score_ratios}


def count_conflicts(trees: list[Tree]) -> Columns:
    """Return CaDiCaL's conflicts on the open cubes and on the whole formula. Propagation decides any other cube."""
    cube_conflicts, uncubed_conflicts, is_capped = [[0] for _ in trees], [0] * len(trees), [False] * len(trees)
    answered = {row: tree for row, tree in enumerate(trees) if tree.root.is_open and not tree.is_refused}
    formulas = {row: tree.root.to_formula(keep_numbers=True) for row, tree in answered.items()}
    cubes = [(row, cube) for row, tree in answered.items() for cube in dict.fromkeys([(), *tree.cubes])]
    jobs = [(row, cube) for row, cube in cubes if trees[row].root.apply_cube(cube).is_open]
    for result in solve_cubes([(formulas[row], cube) for row, cube in jobs], CONFLICT_LIMIT):
        row, cube = jobs[result.job_index]
        is_capped[row] |= result.is_satisfiable is None
        if not cube:
            uncubed_conflicts[row] = result.conflict_count
        if cube or trees[row].cubes == [()]:
            cube_conflicts[row].append(result.conflict_count)
    return {
        "conflicts": list(map(sum, cube_conflicts)),
        "hardest_cube": list(map(max, cube_conflicts)),
        "uncubed_conflicts": uncubed_conflicts,
        "capped": is_capped,
    }
