"""Two networks that map a partly masked board to digit logits for each cell.

Both take (B, 81) boards with 0 for a masked cell, and the state that they returned at the previous step. They return
the logits after each of their passes, (passes, B, 81, 9), so that training can put a loss on all of them.

Checkpoints depend on the names of the submodules and parameters, and the optimizer state on their order.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from sdlm.sudoku import CELLS

from ...api.task import Settings

type RecurrentState = Tensor | None


def create_mlp(input_width: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_width, 2 * width), nn.ReLU(inplace=True), nn.Linear(2 * width, width))


def count_matrix_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters() if weight.ndim == 2)


class TransformerNetwork(nn.Module):
    """A bidirectional transformer with a token for each cell. It gets a cell's row and column, but not the rules."""

    label = "transformer"
    pass_count = 1

    def __init__(self, width: int, layer_count: int) -> None:
        super().__init__()
        self.digits = nn.Embedding(10, width)
        self.lines = nn.Parameter(torch.randn(2, 9, width))  # row and column embeddings
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, width // 16, 2 * width, dropout=0, batch_first=True, norm_first=True)
            for _ in range(layer_count)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 9))
        for name, weight in self.named_parameters():
            if name.endswith("in_proj_weight"):  # with keys equal to queries, a cell initially attends to similar cells
                weight.data[width : 2 * width] = weight.data[:width]

    @property
    def step_flops(self) -> int:
        """The operations in the matrix products of one call on one board."""
        attention_products = 2 * CELLS * self.digits.embedding_dim * len(self.layers)
        return 2 * CELLS * (count_matrix_weights(self.layers) + count_matrix_weights(self.head) + attention_products)

    def forward(self, boards: Tensor, state: RecurrentState) -> tuple[Tensor, RecurrentState]:
        hidden_states = self.digits(boards) + (self.lines[0][:, None] + self.lines[1]).flatten(0, 1)
        for layer in self.layers:
            hidden_states = layer(hidden_states)
        return self.head(hidden_states)[None], None


class LoopedNetwork(nn.Module):
    """A recurrent network with a state for each (cell, digit), and one block that is applied `loop_count` times.

    It is given the constraint structure: the block pools over each cell, and over each digit's rows, columns and boxes,
    weighting a (cell, digit) by the network's own probability for it. The function of the pooled values is learned.
    """

    label = "looped, given the constraints"

    def __init__(self, width: int, loop_count: int) -> None:
        super().__init__()
        self.pass_count = loop_count
        self.kinds = nn.Embedding(3, width)  # of a (cell, digit): masked, not the cell's digit, the cell's digit
        self.pooled = create_mlp(width + 1, width)  # the message function
        self.own = create_mlp(width, width)  # the update function
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 1, bias=False)

    @property
    def step_flops(self) -> int:
        """The operations in the matrix products of one call on one board."""
        head_products = 9 * count_matrix_weights(self.head)
        pass_products = 4 * count_matrix_weights(self.pooled) + 9 * count_matrix_weights(self.own) + head_products
        return 2 * CELLS * (self.pass_count * pass_products + head_products)

    def forward(self, boards: Tensor, state: RecurrentState) -> tuple[Tensor, RecurrentState]:
        one_hot_digits, is_filled = functional.one_hot(boards, 10)[..., 1:], boards[..., None] > 0
        embeddings = self.kinds(one_hot_digits + is_filled)
        state = torch.zeros_like(embeddings) if state is None else state
        logits = [self.head(state)[..., 0]]
        for _ in range(self.pass_count):
            probabilities = torch.where(is_filled, one_hot_digits, logits[-1].softmax(dim=2))[..., None]
            state = self.norm(state + self.own(self.aggregate_messages(state, probabilities) + embeddings))
            logits.append(self.head(state)[..., 0])
        return torch.stack(logits[1:]), state

    def aggregate_messages(self, state: Tensor, probabilities: Tensor) -> Tensor:
        """Return `state` (B, 81, 9, width) plus the messages from each (cell, digit)'s four constraints."""
        pooled_states = pool_constraints(state * probabilities)
        log_masses = (pool_constraints(probabilities) + 1e-3).log()
        cells, rows, columns, boxes = self.pooled(torch.cat([pooled_states, log_masses], dim=3)).unbind(1)
        batch_size, width = len(state), state.shape[3]
        triads = rows.view(batch_size, 3, 3, 1, 1, 9, width) + boxes.view(batch_size, 3, 1, 3, 1, 9, width)
        messages = (triads + columns.view(batch_size, 1, 1, 3, 3, 9, width)).view_as(state)
        return cast(Tensor, messages.add_(cells[:, :, None]).add_(state))


def pool_constraints(values: Tensor) -> Tensor:
    """Return the (B, 4, 81, width) sums of `values` for each cell, (row, digit), (column, digit) and (box, digit)."""
    grid = values.view(len(values), 3, 3, 3, 3, 9, -1)  # band, row, stack, column, digit
    triads = grid.sum(dim=4)
    sums = values.sum(dim=2), triads.sum(dim=3), grid.sum(dim=(1, 2)), triads.sum(dim=2)
    return torch.stack([constraint_sums.reshape(len(values), 81, -1) for constraint_sums in sums], dim=1)


type DiffusionNetwork = TransformerNetwork | LoopedNetwork


def create_network(settings: Settings) -> DiffusionNetwork:
    """Return a randomly initialized network for the `settings` of a checkpoint's record."""
    if settings["architecture"] == "looped":
        return LoopedNetwork(settings["width"], settings["loops"])
    return TransformerNetwork(settings["width"], settings["layers"])
