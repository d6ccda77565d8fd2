"""Fits a pairwise energy to solved grids by pseudolikelihood. It sees no puzzle, rule, row, column or box."""

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.sudoku import CELLS, Grids
from sdlm.sudoku.rng import create_keys, sample_integers

from ...policies.pairwise.gibbs import Couplings
from ..config import PairwiseSettings

type Weights = NDArray[np.float32]  # (81, 81): the energy of two cells that hold the same digit; symmetric

MOMENTUM = 0.5
COUPLING_THRESHOLD = 0.4  # of the largest weight


def compute_loss_and_gradient(weights: Weights, solutions: Grids) -> tuple[float, Weights]:
    """Return the mean cross-entropy of a cell's digit given all other cells, and the gradient of its sum over cells."""
    one_hot = (solutions.T[:, None] == np.arange(1, 10)[:, None]).astype(np.float32)  # cell, digit, grid
    energies = (weights @ one_hot.reshape(CELLS, -1)).reshape(one_hot.shape)
    energies -= energies.min(axis=1, keepdims=True)
    factors = np.exp(-energies)
    partitions = factors.sum(axis=1, keepdims=True)
    loss = (energies * one_hot).sum(axis=1).mean() + np.log(partitions).mean()
    residuals = (one_hot - factors / partitions).reshape(CELLS, -1)
    return float(loss), residuals @ one_hot.reshape(CELLS, -1).T / len(solutions)


def fit_weights(solutions: Grids, settings: PairwiseSettings) -> tuple[Weights, float]:
    """Return non-negative weights from proximal gradient descent with an L1 penalty, and the last step's loss."""
    weights, velocity = np.zeros((2, CELLS, CELLS), np.float32)
    for step in range(settings.steps):
        keys = create_keys(f"{settings.seed}:pairwise:{step}", range(settings.batch_size))
        loss, gradient = compute_loss_and_gradient(weights, solutions[sample_integers(keys, len(solutions))])
        velocity = MOMENTUM * velocity + (gradient + gradient.T) / 2
        weights = np.maximum(weights - settings.learning_rate * (velocity + settings.shrinkage), 0)
        np.fill_diagonal(weights, 0)
    return weights, loss


def quantize_weights(weights: Weights, solutions: Grids) -> Couplings:
    """Return `weights` quantized to one bit. Raise InputError unless `solutions` then have energy 0."""
    couplings: Couplings = weights > COUPLING_THRESHOLD * weights.max()
    remedy = "Raise --rows, --steps or --batch-size, or use the default --learning-rate and --shrinkage."
    if not couplings.any():
        raise InputError(f"The fit has no positive weight. {remedy}")
    if any((solutions[:, couplings[cell]] == solutions[:, [cell]]).any() for cell in range(CELLS)):
        raise InputError(f"The fit gives a training solution positive energy, so sampling would not halt. {remedy}")
    return couplings
