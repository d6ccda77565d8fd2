"""What the harness requires of a policy. A policy receives grids and never their solutions."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from sdlm.sudoku import DigitSets, Grids

UNPARSABLE = 1 << 15  # the value of a set that could not be parsed


class Answers(NamedTuple):
    sets: DigitSets  # (n, 81): bit d - 1 for digit d, or UNPARSABLE; filled cells are ignored
    passes: NDArray[np.int64] | None = None  # forward passes for each grid
    tokens: NDArray[np.int64] | None = None  # generated tokens for each grid
    texts: list[list[str]] | None = None  # each grid's raw answers, one for each empty cell
    flops: NDArray[np.float64] | None = None  # arithmetic operations for each grid


class Boards(NamedTuple):
    boards: Grids  # all zeros for a reply that could not be parsed
    passes: NDArray[np.int64] | None = None  # forward passes for each puzzle
    tokens: NDArray[np.int64] | None = None  # generated tokens for each puzzle
    texts: list[str] | None = None  # the raw reply for each puzzle
    truncated: NDArray[np.bool_] | None = None  # whether the reply ended at its token limit
    flops: NDArray[np.float64] | None = None  # arithmetic operations for each puzzle


@runtime_checkable
class CellPolicy(Protocol):
    def sets(self, grids: Grids) -> Answers | DigitSets:
        """Return the set of possible digits for each empty cell of each of `grids`."""


@runtime_checkable
class BoardPolicy(Protocol):
    def boards(self, puzzles: Grids) -> Boards | Grids:
        """Return one predicted solution for each of `puzzles`."""


class StochasticBoardPolicy(Protocol):
    def boards(self, puzzles: Grids, seeds: NDArray[np.uint64]) -> Boards | Grids:
        """Return one sampled solution for each of `puzzles`, drawing row i's random numbers from `seeds[i]` alone.

        A seed depends only on the puzzle, `--seed` and the sample index, and so not on the batch, chunk or shard.
        """


class MaskedModel(Protocol):
    def logits(self, boards: Grids) -> Any:
        """Return an (n, 81, 9) array or tensor of logits for the digits 1 to 9. In `boards`, 0 is a masked cell."""
