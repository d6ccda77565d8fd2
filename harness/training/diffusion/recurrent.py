"""Trains a recurrent denoiser on episodes that alternate between decoding and denoising.

Without gradients, the network first decodes from its own predictions, which leaves it in a wrong state on a hard
puzzle. It is then shown the solution under heavy noise, and the loss is its cross-entropy on the empty cells. It learns
to combine weak evidence with the clues, and to abandon a state that is in conflict. The state is carried from update to
update, and a solved puzzle is replaced, so that most updates are spent on the hardest training puzzles.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.optim import Optimizer

from sdlm.sudoku import CELLS
from sdlm.sudoku.rng import Keys, draw_bits

from ...datasets.dataset import Dataset
from ...policies.diffusion.denoiser import Denoiser, create_denoiser, encode_clues, encode_digits, run_step
from ...policies.diffusion.loader import WEIGHTS_FILE_NAME
from ...policies.diffusion.trajectories import RecurrentDecoding, RecurrentPolicy
from ..config import DiffusionSettings
from ..data import TrainingPuzzles
from ..history import ValidationScores
from ..loop import Phase, StepInputs, TrainingLoop, Update
from ..validation import score_board_policy

POLICY_SETTINGS = ("architecture", "width", "loops")
DENOISING_UPDATES = 2  # between two periods of decoding
DECODING_SPANS = 2  # the length of such a period, in spans of `unroll` steps
KEEP_SOLVED_RATE = 0.1  # a solved puzzle sometimes stays, so that the network learns to hold a solution
VALIDATION_PASSES = 256


@dataclass
class Episodes:
    """A batch of puzzles with the network's state on each. The batch is the last axis of every tensor."""

    network: Denoiser
    settings: DiffusionSettings
    replacements: Iterator[Tensor]  # each is (2, 81, B): puzzles and their solutions
    grids: Tensor = field(init=False)
    state: Tensor = field(init=False)
    logits: Tensor = field(init=False)

    def __post_init__(self) -> None:
        self.grids = next(self.replacements)
        self.logits = torch.zeros(CELLS, 9, self.grids.shape[2], device=self.grids.device)
        self.state = self.logits.new_zeros(self.network.width, *self.logits.shape)

    @torch.no_grad()
    def decode_span(self) -> None:
        clue_signs, settings = encode_clues(self.grids[0]), self.settings
        assert settings.noise is not None and settings.feedback is not None and settings.unroll
        for _ in range(settings.unroll):
            noisy_board = settings.noise * torch.randn_like(clue_signs) + settings.feedback * self.logits.softmax(dim=1)
            self.state, self.logits = run_step(self.network, self.state, noisy_board, clue_signs)

    def compute_loss(self) -> Tensor:
        """Denoise for `unroll` steps, and return the mean cross-entropy, in which a clue counts as 0."""
        assert self.settings.signal is not None and self.settings.unroll
        clue_signs, targets = encode_clues(self.grids[0]), encode_digits(self.grids[1])
        noise = torch.randn(self.settings.unroll, *targets.shape, device=targets.device)
        state, step_logits = self.state.detach().requires_grad_(), []  # so that the first pass needs no other graph
        for noisy_board in self.settings.signal * targets + noise:
            state, logits = run_step(self.network, state, noisy_board, clue_signs)
            step_logits.append(logits)
        self.state, self.logits = state.detach(), logits.detach()
        return -9 * (torch.stack(step_logits).log_softmax(dim=2) * (targets * (clue_signs == 0))).mean()

    def replace_solved_puzzles(self) -> None:
        puzzles, solutions = self.grids
        is_solved = ((self.logits.max(dim=1).indices + 1 == solutions) | (puzzles > 0)).all(dim=0)
        is_replaced = is_solved & (torch.rand(len(is_solved), device=is_solved.device) >= KEEP_SOLVED_RATE)
        self.grids = torch.where(is_replaced, next(self.replacements), self.grids)
        self.state, self.logits = self.state * ~is_replaced, self.logits * ~is_replaced


class RecurrentTrainer:
    def __init__(
        self, settings: DiffusionSettings, puzzles: TrainingPuzzles, validation: Dataset, device: torch.device
    ) -> None:
        self.settings, self.puzzles, self.validation, self.device = settings, puzzles, validation, device
        self.policy_settings = {name: getattr(settings, name) for name in POLICY_SETTINGS}
        self.network = create_denoiser(self.policy_settings).to(device)
        self.model: torch.nn.Module = self.network
        self.phases = [
            Phase("diffusion", settings.steps, settings.learning_rate, self.generate_updates, self.policy_settings)
        ]

    def start_episodes(self, keys: Keys) -> Episodes:
        """Sample all the puzzles that one step can need, so that they are copied to the device together."""
        batch_count = 1 + self.settings.updates + DECODING_SPANS * (self.settings.updates // DENOISING_UPDATES)
        grids = self.puzzles.sample_puzzles(draw_bits(keys, batch_count).ravel(), self.settings.augment)
        batches = torch.stack([torch.from_numpy(each) for each in grids]).view(2, len(keys), batch_count, CELLS)
        return Episodes(self.network, self.settings, iter(batches.to(self.device).permute(2, 0, 3, 1).contiguous()))

    def generate_updates(self, inputs: StepInputs) -> Iterator[Update]:
        batches = [self.start_episodes(keys) for keys in inputs.batch_keys]
        for update_count in range(1, self.settings.updates + 1):
            yield Update([episodes.compute_loss for episodes in batches], {})
            is_decoding_due = update_count % DENOISING_UPDATES == 0 and update_count < self.settings.updates
            for episodes in batches:
                episodes.replace_solved_puzzles()
                for _ in range(DECODING_SPANS if is_decoding_due else 0):
                    episodes.decode_span()
                    episodes.replace_solved_puzzles()

    def compute_validation_scores(self) -> ValidationScores:
        policy = RecurrentPolicy(self.network, RecurrentDecoding(max(VALIDATION_PASSES // self.settings.loops, 1)))
        return score_board_policy(policy, self.validation.table)

    def export_model(self, directory: Path) -> None:
        save_file(self.network.state_dict(), directory / WEIGHTS_FILE_NAME)


class MuonTrainingLoop(TrainingLoop):
    """Every parameter of a denoiser is a matrix, and Muon fits them in far fewer updates than AdamW."""

    def create_optimizer(self) -> Optimizer:
        weights, weight_decay = list(self.weights.values()), self.settings.weight_decay
        return torch.optim.Muon(weights, weight_decay=weight_decay, momentum=0.9, adjust_lr_fn="match_rms_adamw")
