"""Chooses the stage that an SFT step trains."""

from collections.abc import Mapping

from sdlm.sudoku.rng import Keys, derive_keys, sample_integers

PROBABILITY_RESOLUTION = 2**40


def choose_stage(
    key: Keys, current_stage: int, exact_set_rates: Mapping[int, float], remember_rate: float, threshold: float
) -> int:
    """Return a random earlier stage with probability `remember_rate`.

    Otherwise return a random stage from the earliest regressed one to `current_stage`. A stage has regressed if its
    value in `exact_set_rates` is below `threshold`.
    """
    earlier_stages = range(1, current_stage)
    random_integer = sample_integers(derive_keys(key, "remember"), PROBABILITY_RESOLUTION)[0]
    if earlier_stages and random_integer < remember_rate * PROBABILITY_RESOLUTION:
        candidates = earlier_stages
    else:
        regressed_stages = [stage for stage in earlier_stages if exact_set_rates[stage] < threshold]
        candidates = range(min(regressed_stages, default=current_stage), current_stage + 1)
    return candidates[int(sample_integers(derive_keys(key, "stage"), len(candidates))[0])]
