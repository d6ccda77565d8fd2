"""The selector interface, and the reference selectors, which need no model."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sdlm.sudoku.jit import map_in_chunks
from sdlm.sudoku.rng import draw_bits

from .propagation import CONFLICT, Weights
from .states import State

LITERALS_PER_CHUNK = 100_000  # a smaller chunk does not repay the overhead of a thread


class VariableScores(NamedTuple):
    scores: Weights  # for each of the state's variables; the highest is selected, and -inf never is
    token_count: int = 0  # of a model's input
    is_truncated: bool = False
    flops: float = 0.0


type Selector = Callable[[Sequence[State]], Sequence[VariableScores | None]]  # None for a state that it refuses


def compute_random_scores(state: State) -> Weights:
    """Return random scores that are seeded by `state` itself, so that they do not depend on the batch."""
    key = np.array([zlib.crc32(state.codes.tobytes())], np.uint64)
    return draw_bits(key, len(state.variables)).ravel().astype(np.float64)


def compute_occurrence_scores(state: State) -> Weights:
    """Return two-sided Jeroslow-Wang scores: a clause of length k adds 2^-k to each of its variables."""
    clause_lengths = np.diff(state.clause_offsets)
    weights = np.repeat(0.5**clause_lengths, clause_lengths)
    return np.bincount(state.codes >> 1, weights, len(state.variables) + 1)[1:].astype(np.float64)


def compute_lookahead_scores(state: State) -> Weights:
    """Return the product of each variable's two branch weights. A failed literal gets twice the maximum weight."""
    branch_weights = state.compute_branch_weights()
    branch_weights[branch_weights == CONFLICT] = 2 * abs(branch_weights.max())
    return branch_weights[:, 0] * branch_weights[:, 1]


# The keys are values of --selector, and are stored in settings.
HEURISTICS: dict[str, Callable[[State], Weights]] = {
    "lookahead": compute_lookahead_scores,
    "occurrence": compute_occurrence_scores,
    "random": compute_random_scores,
}


def create_reference_selector(name: str) -> Selector:
    """Return a selector that runs the heuristic `name` on several threads."""
    compute_scores = HEURISTICS[name]

    def score_states(states: Sequence[State]) -> list[VariableScores]:
        chunk_size = 1 + LITERALS_PER_CHUNK // max((len(state.codes) + 1 for state in states), default=1)
        chunks = map_in_chunks(
            lambda rows: [VariableScores(compute_scores(state)) for state in states[rows]], len(states), chunk_size
        )
        return [scores for chunk in chunks for scores in chunk]

    return score_states
