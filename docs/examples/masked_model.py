"""A masked model that sdlm did not train: its training loop, and the factory with which sdlm loads it.

python docs/examples/masked_model.py --seed 0 --output checkpoints/seed-0.pt
sdlm eval --split validation --policy docs/examples/masked_model.py:load_model --model checkpoints/seed-0.pt
"""

import argparse
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from sdlm.harness.training import iterate_batches, record_training
from sdlm.sudoku import Grids

WIDTH, BATCH_SIZE, LEARNING_RATE = 8, 16, 0.02


class PoolingLayer(nn.Module):
    """Updates each (cell, digit) from sums over its cell, row, column and box, so it is given the constraints."""

    def __init__(self) -> None:
        super().__init__()
        self.own, self.cell, self.unit, self.output = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, states: Tensor) -> Tensor:
        """`states` is (batch, band, row, stack, column, digit, WIDTH)."""
        rows, columns, boxes = (self.unit(states.mean(axes, keepdim=True)).relu() for axes in ((3, 4), (1, 2), (2, 4)))
        cells = self.cell(states.mean(5, keepdim=True))
        return states + self.output((self.own(states) + cells + (rows + boxes + columns)).relu())


class MaskedModel(nn.Module):
    def __init__(self, layer_count: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(3, WIDTH)  # of a (cell, digit): masked, not the cell's digit, the cell's digit
        self.layers = nn.Sequential(*(PoolingLayer() for _ in range(layer_count)))
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, boards: Tensor) -> Tensor:
        """Map (n, 81) boards with 0 for a masked cell to (n, 81, 9) logits."""
        kinds = functional.one_hot(boards, 10)[..., 1:] + (boards > 0)[..., None]
        return self.head(self.layers(self.embedding(kinds.view(-1, 3, 3, 3, 3, 9)))).view(-1, 81, 9)

    def logits(self, boards: Grids) -> Tensor:
        """The method that sdlm's decoders call, with a NumPy array."""
        return self(torch.tensor(boards, dtype=torch.long))


def load_model(path: Path) -> MaskedModel:
    checkpoint = torch.load(path)
    model = MaskedModel(checkpoint["layer_count"])
    model.load_state_dict(checkpoint["weights"])
    return model.eval()


def train_model(data: str, layer_count: int, seed: int, step_count: int, output: Path) -> None:
    torch.manual_seed(seed)
    model = MaskedModel(layer_count)
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=step_count)
    for batch in islice(iterate_batches(data, BATCH_SIZE, seed=seed), step_count):
        puzzles, solutions = (torch.from_numpy(grids).long() for grids in batch)
        is_masked = (puzzles == 0) & (torch.rand(puzzles.shape) < 0.5 + torch.rand(BATCH_SIZE, 1))
        loss = functional.cross_entropy(model(solutions * ~is_masked)[is_masked], solutions[is_masked] - 1)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        scheduler.step()

    output.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"layer_count": layer_count, "weights": model.state_dict()}, output)
    recipe = {"width": WIDTH, "layers": layer_count, "batch_size": BATCH_SIZE, "learning_rate": LEARNING_RATE}
    record_training(output, data, seed=seed, recipe=recipe, step=step_count, given_constraints=True)
    print(f"Saved {output}. The last loss was {loss:.3f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="release")
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=400)
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    train_model(arguments.data, arguments.layers, arguments.seed, arguments.updates, arguments.output)
