from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from sdlm.harness.metrics.sampling import estimate_pass_at_k, list_pass_sizes, score_majority_vote


def test_pass_sizes_are_the_powers_of_two_and_the_sample_count():
    assert [list_pass_sizes(count) for count in (2, 6, 8)] == [[1, 2], [1, 2, 4, 6], [1, 2, 4, 8]]


@pytest.mark.parametrize("sample_count", [2, 7, 12])
def test_pass_at_k_matches_a_count_over_all_subsets(sample_count):
    solved_counts = np.arange(sample_count + 1)
    for k in range(1, sample_count + 1):
        subsets = list(combinations(range(sample_count), k))
        expected = [sum(min(subset) < solved for subset in subsets) / len(subsets) for solved in solved_counts]
        assert estimate_pass_at_k(solved_counts, sample_count, k) == pytest.approx(expected)


def test_majority_vote_matches_a_counter():
    choices = np.random.default_rng(0).integers(0, 4, (300, 6), np.uint8)  # 0 is no answer, and 1 is the solution
    choices[0] = 0
    expected = []
    for row in choices.tolist():
        votes = Counter(filter(None, row))
        winners = [choice for choice, count in votes.items() if count == max(votes.values())]
        expected.append(1 / len(winners) if 1 in winners else 0)
    assert score_majority_vote(np.repeat(choices[..., None], 81, axis=2), choices == 1) == pytest.approx(expected)
    assert {0, 1 / 2, 1 / 3, 1} == set(expected)
