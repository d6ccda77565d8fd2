"""95% confidence intervals for metrics that are a ratio of two sums over rows."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Z = NormalDist().inv_cdf(0.975)
type Terms = NDArray[np.float64]  # one for each row


def compute_clustered_variance(numerators: Terms, denominators: Terms) -> float:
    """Return the variance of `sum(numerators) / sum(denominators)` by the delta method, with rows as clusters."""
    residuals = numerators - numerators.sum() / denominators.sum() * denominators
    return float((residuals**2).sum() / denominators.sum() ** 2)


def compute_share_interval(numerators: Terms, denominators: Terms) -> tuple[float, float]:
    """Return Wilson's score interval on the effective sample size of Korn and Graubard.

    That size is the row count when every denominator is 1. At a share of 0 or 1 the data cannot show how correlated a
    puzzle's cells are, so each row counts as one observation.
    """
    share, variance = float(numerators.sum() / denominators.sum()), compute_clustered_variance(numerators, denominators)
    row_count = np.count_nonzero(denominators)
    size = min(share * (1 - share) / variance, denominators.sum()) if variance > 1e-20 else row_count
    center = (share + Z**2 / (2 * size)) / (1 + Z**2 / size)
    half_width = Z * math.sqrt(share * (1 - share) / size + Z**2 / (4 * size**2)) / (1 + Z**2 / size)
    return 0.0 if share == 0 else float(center - half_width), 1.0 if share == 1 else float(center + half_width)


def compute_mean_interval(numerators: Terms, denominators: Terms) -> tuple[float, float] | None:
    """Return the normal interval for a mean of non-negative values, or None for fewer than two rows."""
    row_count = np.count_nonzero(denominators)
    if row_count < 2:
        return None
    mean = float(numerators.sum() / denominators.sum())
    half_width = Z * math.sqrt(compute_clustered_variance(numerators, denominators) * row_count / (row_count - 1))
    return max(mean - half_width, 0.0), mean + half_width
