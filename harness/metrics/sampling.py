"""Metrics over several sampled boards for each puzzle."""

import math

import numpy as np
from numpy.typing import NDArray

from sdlm.sudoku import CELLS, Grids


def list_pass_sizes(sample_count: int) -> list[int]:
    """Return each k for which pass@k is reported: the powers of two below `sample_count`, and `sample_count`."""
    return [*(2**power for power in range((sample_count - 1).bit_length())), sample_count]


def estimate_pass_at_k(solved_counts: NDArray[np.int64], sample_count: int, k: int) -> NDArray[np.float64]:
    """Return, for each puzzle, the fraction of the k-subsets of its samples that have a solved one."""
    subset_count = math.comb(sample_count, k)
    by_count = [1 - math.comb(sample_count - solved, k) / subset_count for solved in range(sample_count + 1)]
    return np.array(by_count)[solved_counts]


def score_majority_vote(boards: Grids, is_solved: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return, for each puzzle, the fraction of its most frequent boards that is solved.

    `boards` is (puzzles, samples, 81) and `is_solved` is (puzzles, samples). The fraction is the expected score of a
    uniform tie break, so the order of the samples has no effect. An all-zero board, which is no answer, has no vote.
    """
    board_ids = np.unique(np.ascontiguousarray(boards).view(f"V{CELLS}").ravel(), return_inverse=True)[1]
    pair_ids = board_ids.reshape(is_solved.shape) * len(boards) + np.arange(len(boards))[:, None]
    _, pair_indices, pair_counts = np.unique(pair_ids, return_inverse=True, return_counts=True)
    votes = pair_counts[pair_indices] * boards.any(axis=2)
    is_winner = votes == votes.max(axis=1, keepdims=True)
    return np.asarray((is_winner & is_solved).sum(axis=1) / is_winner.sum(axis=1))
