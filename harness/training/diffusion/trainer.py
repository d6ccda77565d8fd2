"""Masked diffusion on the empty cells, trained on the states that decoding visits.

Random masks would produce boards that decoding never reaches. A batch is therefore decoded during training: after each
update, the cells with the highest confidence are revealed with their true digits, and the recurrent state is kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from sdlm.sudoku.rng import Keys, derive_keys, sample_integers

from ...datasets.dataset import Dataset
from ...policies.diffusion.decoding import Decoding, DiffusionPolicy, select_top_cells
from ...policies.diffusion.loader import WEIGHTS_FILE_NAME
from ...policies.diffusion.networks import DiffusionNetwork, RecurrentState, create_network
from ..config import DiffusionSettings
from ..data import TrainingPuzzles
from ..history import ValidationScores
from ..loop import Phase, StepInputs, Update
from ..validation import score_board_policy

REVEAL_RATES = (0.5, 1, 2, 4)  # mean cells revealed per update; one is sampled for each row of a batch
NETWORK_SETTINGS = ("architecture", "width", "layers", "loops")


@dataclass
class DecodingBatch:
    """A batch of partly decoded puzzles."""

    network: DiffusionNetwork
    boards: Tensor
    solutions: Tensor
    reveal_rates: Tensor
    state: RecurrentState = None
    logits: Tensor = field(init=False)  # of the last pass in `compute_loss`

    def compute_loss(self) -> Tensor:
        """Run the network for one decoding step, and return the mean cross-entropy over its passes and all cells.

        Revealed cells are included, so that decoding can use their confidence to mask them again.
        """
        logits, state = self.network(self.boards, self.state)
        self.state, self.logits = None if state is None else state.detach(), logits[-1].detach()
        targets = self.solutions.expand(len(logits), -1, -1)[..., None] - 1
        losses: Tensor = -logits.log_softmax(dim=3).gather(3, targets)[..., 0]
        return losses.mean()

    def advance_boards(self, replacements: Self, keys: Keys) -> None:
        """Reveal cells. Replace each puzzle that the network has solved with the same row of `replacements`."""
        is_solved = (self.logits.argmax(dim=2) + 1 == self.solutions).logical_or(self.boards > 0).all(dim=1)
        rounding_offsets = self.reveal_rates.new_tensor(sample_integers(derive_keys(keys, "rounding"), 2) / 2)
        reveal_counts = (self.reveal_rates + rounding_offsets).floor()
        is_revealed = select_top_cells(self.logits.log_softmax(dim=2).amax(dim=2), self.boards == 0, reveal_counts)
        next_boards = torch.where(is_revealed, self.solutions, self.boards)
        self.boards = torch.where(is_solved[:, None], replacements.boards, next_boards)
        self.solutions = torch.where(is_solved[:, None], replacements.solutions, self.solutions)
        if self.state is not None:
            self.state = self.state.masked_fill(is_solved[:, None, None, None], 0)


class DiffusionTrainer:
    def __init__(
        self, settings: DiffusionSettings, puzzles: TrainingPuzzles, validation: Dataset, device: torch.device
    ) -> None:
        self.settings, self.puzzles, self.validation, self.device = settings, puzzles, validation, device
        network_settings = {name: getattr(settings, name) for name in NETWORK_SETTINGS}
        self.network = create_network(network_settings).to(device)
        self.model: torch.nn.Module = self.network
        self.phases = [
            Phase("diffusion", settings.steps, settings.learning_rate, self.generate_updates, network_settings)
        ]

    def sample_batch(self, keys: Keys) -> DecodingBatch:
        puzzles, solutions = self.puzzles.sample_puzzles(keys, self.settings.augment)
        reveal_rates = np.take(REVEAL_RATES, sample_integers(derive_keys(keys, "pace"), len(REVEAL_RATES)))
        return DecodingBatch(
            self.network,
            boards=torch.from_numpy(puzzles).to(self.device).long(),
            solutions=torch.from_numpy(solutions).to(self.device).long(),
            reveal_rates=torch.tensor(reveal_rates, dtype=torch.float32, device=self.device),
        )

    def generate_updates(self, inputs: StepInputs) -> Iterator[Update]:
        self.model.train()
        batches = [self.sample_batch(keys) for keys in inputs.batch_keys]
        for update_index in range(self.settings.updates):
            yield Update([batch.compute_loss for batch in batches], {})
            for batch, keys in zip(batches, inputs.batch_keys, strict=True):
                update_keys = derive_keys(keys, f"update {update_index}")
                batch.advance_boards(self.sample_batch(update_keys), update_keys)

    def compute_validation_scores(self) -> ValidationScores:
        return score_board_policy(DiffusionPolicy(self.network, Decoding()), self.validation.table)

    def export_model(self, directory: Path) -> None:
        save_file(self.network.state_dict(), directory / WEIGHTS_FILE_NAME)
