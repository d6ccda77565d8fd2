import numpy as np
import pytest

from sdlm.harness.metrics.intervals import compute_mean_interval, compute_share_interval


@pytest.mark.parametrize(
    ("success_count", "row_count", "expected"),
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_wilson_intervals_match_newcombes_examples(success_count, row_count, expected):
    numerators = (np.arange(row_count) < success_count).astype(float)
    assert compute_share_interval(numerators, np.ones(row_count)) == pytest.approx(expected, abs=1e-4)


def test_clustered_interval_has_95_percent_coverage_when_a_puzzles_cells_are_correlated():
    rng, denominators = np.random.default_rng(0), np.full(100, 50.0)
    samples = [rng.binomial(50, rng.beta(1.4, 0.6, 100)).astype(float) for _ in range(1000)]
    intervals = [compute_share_interval(numerators, denominators) for numerators in samples]
    assert 930 <= sum(low <= 0.7 <= high for low, high in intervals) <= 970


def test_mean_interval_uses_the_standard_error_and_needs_two_rows():
    assert compute_mean_interval(np.array([9.0, 11.0]), np.ones(2)) == pytest.approx((8.04, 11.96), abs=1e-3)
    assert compute_mean_interval(np.array([9.0]), np.ones(1)) is None
