"""The recurrent denoiser: one block that updates a state for each (cell, digit) from a noisy view of the board.

The puzzle index is the last axis of every tensor. Each operation then runs on a vector of puzzles, and a layer is one
matrix product, however narrow the state is. Checkpoints depend on the names and the order of the parameters.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from sdlm.errors import InputError
from sdlm.sudoku import CELLS

from ...api.task import Settings

CANDIDATES = 9 * CELLS
WIDTH_PER_HEAD = 8
GROUP_KINDS = 4  # a cell's digits, and three kinds of groups of cells
LOGIT_SCALE = 3  # lets weights of unit scale express probabilities near 0 and 1
MAX_LOG_WEIGHT = 7  # a clue's own digit has this, and its other digits minus twice this
MIXING_SCALE = 8


def create_matrix(row_count: int, column_count: int, gain: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(row_count, column_count) * gain / column_count**0.5)


def encode_digits(grids: Tensor) -> Tensor:
    """Return the (81, 9, B) one-hot encoding of `grids` (81, B), with zeros for an empty cell."""
    return (grids[:, None] == torch.arange(1, 10, device=grids.device)[:, None]).float()


def encode_clues(puzzles: Tensor) -> Tensor:
    """Return (81, 9, B) signs for `puzzles` (81, B): 1 for a clue's digit, -1 for its others, 0 in an empty cell."""
    return 2 * encode_digits(puzzles) - (puzzles[:, None] > 0).float()


def sum_others(weights: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Return the sum over `axes` without each element's own term, plus a margin for the subtraction's rounding."""
    return weights.sum(dim=axes, keepdim=True) * 1.0001 - weights


class Denoiser(nn.Module):
    """Each (cell, digit) emits positive weights, and reads the logarithm of the others' sum in each of its groups.

    With `is_structured`, the groups are the cell and the digit's row, column and box. Otherwise the last three are
    replaced by learned 81 x 81 matrices that start out random. What a sum means for the state is learned in both.
    """

    def __init__(self, width: int, loop_count: int, is_structured: bool) -> None:
        super().__init__()
        self.width, self.pass_count, self.head_count = width, loop_count, width // WIDTH_PER_HEAD
        self.hidden_width, message_width = 3 * width // 2, GROUP_KINDS * self.head_count
        input_width = width + message_width + 2  # with the noisy board and a constant
        self.emit = create_matrix(message_width, width, 0.3)
        self.expand = create_matrix(2 * self.hidden_width, input_width, 1)  # the gates, then the values
        self.context = create_matrix(self.hidden_width, width, 0.1)  # from the mean state to the gates
        self.contract = create_matrix(width, self.hidden_width, 0.3)
        self.skip = create_matrix(width, input_width, 0.3)
        self.head = create_matrix(1, width, 0.1)
        self.mixing = None if is_structured else create_matrix((GROUP_KINDS - 1) * CELLS, CELLS, 1)

    @property
    def label(self) -> str:
        return "recurrent, given the constraints" if self.mixing is None else "recurrent mixer"

    @property
    def step_flops(self) -> int:
        """The operations in the matrix products of `pass_count` passes on one puzzle."""
        layers = (self.emit, self.expand, self.contract, self.skip, self.head)
        mixing_products = 0 if self.mixing is None else self.mixing.numel() * self.head_count * 9
        products = CANDIDATES * sum(layer.numel() for layer in layers) + self.context.numel() + mixing_products
        return 2 * products * self.pass_count

    def forward(self, state: Tensor, noisy_board: Tensor, clue_signs: Tensor) -> tuple[Tensor, Tensor]:
        """Run one pass. Return the next `state` (width, 81, 9, B) and the logits, (81, 9, B) like the inputs."""
        states, signs, noisy = state.flatten(1), clue_signs.flatten(), noisy_board.view(1, -1)
        is_empty = 1 - signs * signs
        clue_log_weights = MAX_LOG_WEIGHT * (1.5 * signs - 0.5 * (1 - is_empty))
        weights = (self.emit @ states * (LOGIT_SCALE * is_empty) + clue_log_weights).clamp(max=MAX_LOG_WEIGHT).exp()
        messages = [(sums + 1e-3).log().reshape(self.head_count, -1) / LOGIT_SCALE for sums in self.sum_groups(weights)]

        inputs = torch.cat([states, *messages, noisy, torch.ones_like(noisy)])
        outputs = torch.cat([self.expand, self.skip]) @ inputs
        gates, values, linear_update = outputs.split([self.hidden_width, self.hidden_width, self.width])
        mean_state = (states * is_empty).view(self.width, CANDIDATES, -1).mean(dim=1)
        gates = (gates.view(self.hidden_width, CANDIDATES, -1) + (self.context @ mean_state)[:, None]).flatten(1)
        # The compiled `relu` saves a boolean mask, which is slow on a CPU. `clamp` does not.
        states = states + linear_update + self.contract @ (gates.clamp(min=0) * values)
        states = states * (states.square().mean(dim=0) + 1e-6).rsqrt()
        return states.view_as(state), LOGIT_SCALE * (self.head @ states).view_as(clue_signs)

    def sum_groups(self, weights: Tensor) -> list[Tensor]:
        """Return the sums of `weights` (4 * heads, 729 * B) for each kind of group, with the heads first."""
        grids = weights.view(GROUP_KINDS, self.head_count, 3, 3, 3, 3, 9, -1)  # band, row, stack, column, digit
        cell_sums = sum_others(grids[0], (5,))
        if self.mixing is None:
            return [cell_sums, sum_others(grids[1], (3, 4)), sum_others(grids[2], (1, 2)), sum_others(grids[3], (2, 4))]
        mixing = (MIXING_SCALE * self.mixing).softmax(dim=1).view(GROUP_KINDS - 1, 1, CELLS, CELLS) * 8
        return [cell_sums, *(mixing @ grids[1:].reshape(GROUP_KINDS - 1, self.head_count, CELLS, -1)).unbind()]


def create_denoiser(settings: Settings) -> Denoiser:
    """Return a randomly initialized network for the `settings` of a checkpoint's record."""
    return Denoiser(settings["width"], settings["loops"], is_structured=settings["architecture"] == "recurrent")


@cache
def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator would import the compiler, which takes seconds, for masked models too."""
    return torch.compile(function, dynamic=False)


def run_step(network: Denoiser, state: Tensor, noisy_board: Tensor, clue_signs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the state and the logits after the passes of one step, which all see the same `noisy_board`."""
    for _ in range(network.pass_count):
        state, logits = compile_function(Denoiser.forward)(network, state, noisy_board, clue_signs)
    return state, logits


@contextmanager
def translate_compiler_errors() -> Iterator[None]:
    from torch._dynamo.exc import ShortenTraceback

    try:
        yield
    except ShortenTraceback as error:  # the base class of the failures of a backend, Inductor and Triton
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise InputError(
            f"torch.compile failed ({cause}). It needs a C++ compiler such as g++: install one, or set "
            "TORCH_COMPILE_DISABLE=1 to run more slowly without it."
        ) from error
