"""A selector's decisions on a formula: all of them to a fixed depth, or those of a depth-first search.

Many trees are expanded in lockstep, so that a model receives its states in batches. Pending nodes are stored as cubes
rather than states, so that memory does not grow with the depth.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .dimacs import Cube
from .heuristics import Selector, VariableScores
from .states import State

LITERALS_PER_BATCH = 1 << 20


@dataclass(eq=False)
class Tree:
    root: State
    root_scores: VariableScores | None = None
    decisions: dict[Cube, int] = field(default_factory=dict)  # the branching variable of each cube that was queried
    is_refused: bool = False  # the selector refused a state, which stops the expansion
    token_count: int = 0
    flops: float = 0.0
    truncated_state_count: int = 0

    cubes: list[Cube] = field(default_factory=list)  # they partition the assignments
    node_count: int = 0  # decisions of the DPLL search
    is_solved: bool = False  # the search found a model, or proved that there is none

    def list_child_cubes(self, cube: Cube) -> list[Cube]:
        """Return the true branch of `cube` and then its false branch, or an empty list if it has no decision."""
        return [(*cube, sign * self.decisions[cube]) for sign in (1, -1)] if cube in self.decisions else []


type Query = tuple[Tree, State]


def query_selector(selector: Selector, queries: Sequence[Query]) -> None:
    """Record the decision of `selector` for each open state in `queries` that does not have one yet."""
    pending = [(tree, state) for tree, state in queries if state.is_open and state.cube not in tree.decisions]
    if not pending:
        return
    for (tree, state), result in zip(pending, selector([state for _, state in pending]), strict=True):
        if result is None:
            tree.is_refused = True
            continue
        tree.root_scores = tree.root_scores or result
        tree.decisions[state.cube] = int(state.variables[result.scores.argmax()])
        tree.token_count += result.token_count
        tree.flops += result.flops
        tree.truncated_state_count += result.is_truncated


def split_into_cubes(trees: Sequence[Tree], selector: Selector, depth: int) -> None:
    """Set the `cubes` of each of `trees` by breadth-first expansion to `depth`."""
    for tree in trees:
        tree.cubes = [()]
    for level in range(depth):
        for queries in batch_queries(trees, level):
            query_selector(selector, queries)
        for tree in trees:
            tree.cubes = [child for cube in tree.cubes for child in tree.list_child_cubes(cube) or [cube]]


def batch_queries(trees: Sequence[Tree], level: int) -> Iterator[list[Query]]:
    """Yield the states of the cubes with `level` literals, in batches of about LITERALS_PER_BATCH."""
    batch, literal_count = [], 0
    for tree in trees:
        for cube in tree.cubes:
            if len(cube) == level and not tree.is_refused:
                batch.append((tree, tree.root.apply_cube(cube)))
                literal_count += len(tree.root.codes)
            if literal_count >= LITERALS_PER_BATCH:
                yield batch
                batch, literal_count = [], 0
    yield batch


def run_dpll(trees: Sequence[Tree], selector: Selector, budget: int) -> None:
    """Search each of `trees`, true branch first, for up to `budget` decisions. Set `node_count` and `is_solved`."""
    searches = {tree: iterate_dpll_states(tree, budget) for tree in trees}
    while queries := [(tree, state) for tree in searches if (state := next(searches[tree], None))]:
        query_selector(selector, queries)


def iterate_dpll_states(tree: Tree, budget: int) -> Iterator[State]:
    """Yield each state that needs a decision. The caller records that decision in `tree` before resuming."""
    stack: list[Cube] = [()]
    while stack and not (state := tree.root.apply_cube(stack.pop())).is_satisfied:
        if state.is_open:
            if tree.is_refused or tree.node_count == budget:
                return
            yield state
            tree.node_count += 1
            stack += reversed(tree.list_child_cubes(state.cube))
    tree.is_solved = not tree.is_refused
