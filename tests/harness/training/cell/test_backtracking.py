from collections import Counter

import pytest

from sdlm.harness.training.cell.backtracking import choose_stage
from sdlm.sudoku.rng import create_keys


@pytest.mark.parametrize(
    ("current_stage", "exact_set_rates", "remember_rate", "threshold", "expected"),
    [
        (1, (0, 0, 0), 0.5, 0.95, (1, 0, 0)),
        (3, (0, 0, 0), 0, 0, (0, 0, 1)),
        (3, (0, 0, 0), 0.5, 0, (0.25, 0.25, 0.5)),
        (3, (0.95, 1, 0), 0.3, 0.95, (0.15, 0.15, 0.7)),
        (3, (1, 0.9, 0), 0.3, 0.95, (0.15, 0.15 + 0.35, 0.35)),
        (3, (0.9, 1, 1), 0.4, 0.95, (0.2 + 0.2, 0.2 + 0.2, 0.2)),
        (2, (0.9, 0, 0), 0, 0.95, (0.5, 0.5, 0)),
        (2, (1, 0, 0), 1, 0.95, (1, 0, 0)),
    ],
)
def test_stage_frequencies(current_stage, exact_set_rates, remember_rate, threshold, expected):
    keys, rates_by_stage = create_keys("test", range(4000))[:, None], dict(enumerate(exact_set_rates, 1))
    counts = Counter(choose_stage(key, current_stage, rates_by_stage, remember_rate, threshold) for key in keys)
    assert [counts[stage] / len(keys) for stage in (1, 2, 3)] == pytest.approx(expected, abs=0.025)
    assert set(counts) == {stage for stage, frequency in enumerate(expected, 1) if frequency}
