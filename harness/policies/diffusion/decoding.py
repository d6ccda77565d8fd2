"""Decodes a puzzle by revealing its masked cells over several steps. Decoding does not use the rules of Sudoku.

Boards, logits and random numbers stay on the model's device. The host waits for the device only to check whether an
adaptive strategy has finished.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sdlm.errors import InputError
from sdlm.sudoku import CELLS, Grids
from sdlm.sudoku.overlap import compute_puzzle_keys
from sdlm.sudoku.rng import Keys, derive_keys

from ...api.fields import format_flag
from ...api.options import flatten_config
from ...api.policy import Boards
from ...api.task import Settings
from .config import ADAPTIVE_STRATEGIES, DecodingConfig
from .networks import DiffusionNetwork, RecurrentState
from .rng import sample_uniform, upload_keys

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 16, 512
GPU_HALT_CHECK_INTERVAL = 8  # steps
ADAPTIVE_DEFAULTS: dict[str, Settings] = {
    "threshold": {"steps": CELLS, "threshold": 0.9},
    "entropy-bounded": {"steps": CELLS, "entropy_bound": 0.1},
}


@dataclass(frozen=True)
class Decoding:
    """A DecodingConfig with its defaults. The field names are stored in settings."""

    steps: int = 20
    strategy: str = "confidence"
    schedule: str = "linear"
    noise: float = 0.0  # the scale of Gumbel noise on the scores at the first step; it decays with the mask ratio
    remask: bool = False
    threshold: float | None = None
    entropy_bound: float | None = None

    @classmethod
    def from_config(cls, config: DecodingConfig) -> Self:
        """Raise InputError for an option that the strategy of `config` would ignore."""
        options, strategy = flatten_config(config), config.strategy or cls.strategy
        defaults = ADAPTIVE_DEFAULTS.get(strategy, {})
        applicable_names = {"strategy", *(defaults or ("steps", "schedule", "noise", "remask"))}
        for name in sorted(options.keys() - applicable_names):
            if options[name] is not False:
                raise InputError(f"{format_flag(name)} does not apply to --strategy {strategy}. Remove it.")
        return cls(**defaults | options)

    @property
    def settings(self) -> Settings:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def is_adaptive(self) -> bool:
        return self.strategy in ADAPTIVE_STRATEGIES

    @property
    def is_random(self) -> bool:
        """Whether the boards depend on the seeds."""
        return self.strategy == "random" or self.noise > 0

    @property
    def label(self) -> str:
        if self.is_adaptive:
            limit = self.threshold if self.strategy == "threshold" else self.entropy_bound
            return f"up to {self.steps} steps, {self.strategy} {limit:g}"
        labels = [
            f"{self.steps} steps",
            self.strategy,
            self.schedule if self.schedule != "linear" else "",
            f"noise {self.noise:g}" if self.noise else "",
            "remask" if self.remask else "",
        ]
        return ", ".join(filter(None, labels))

    def compute_mask_ratio(self, step: int) -> float:
        """Return the fraction of the empty cells that is still masked after `step` steps."""
        progress = step / self.steps
        return 1 - progress if self.schedule == "linear" else math.cos(progress * math.pi / 2)

    def score_cells(self, logits: Tensor, seeds: Keys, step: int) -> Tensor:
        """Return a (B, 81) score for each cell from its `logits` (B, 81, 9). The highest are revealed first."""

        def draw_uniform(purpose: str) -> Tensor:
            return sample_uniform(upload_keys(derive_keys(seeds, f"{purpose} {step}"), logits.device), CELLS)

        probabilities = logits.double().softmax(dim=2)  # float32 would tie the cells that are almost certain
        match self.strategy:
            case "random":
                scores = draw_uniform("order")
            case "confidence" | "threshold":
                scores = probabilities.amax(dim=2).log()
            case "margin":
                best, second_best = probabilities.topk(2).values.unbind(2)
                scores = best - second_best
            case _:
                scores = -torch.special.entr(probabilities).sum(dim=2)
        if self.noise:
            scores = scores - self.noise * self.compute_mask_ratio(step - 1) * (-draw_uniform("noise").log()).log()
        return scores

    def count_reveals(self, scores: Tensor, is_free: Tensor, empty_counts: Tensor, step: int) -> Tensor:
        """Return how many of each board's free cells `step` reveals. An adaptive strategy reveals at least one."""
        if not self.is_adaptive or step == self.steps:
            return is_free.sum(dim=1) - (empty_counts * self.compute_mask_ratio(step)).round()
        if self.threshold is not None:
            return (is_free & (scores.exp() >= self.threshold)).sum(dim=1).clamp(min=1)
        assert self.entropy_bound is not None
        # The k cells of lowest entropy are revealed if their sum, less its largest term, is within the bound.
        entropies = (-scores).masked_fill(~is_free, torch.inf).sort(dim=1).values
        return 1 + (entropies.cumsum(dim=1) <= self.entropy_bound).sum(dim=1)


def select_top_cells(scores: Tensor, is_allowed: Tensor, counts: Tensor) -> Tensor:
    """Return a mask of the `counts[i]` allowed cells of each board i that have the highest `scores`."""
    ranks = scores.masked_fill(~is_allowed, -torch.inf).argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return is_allowed & (ranks < counts[:, None])


def decode_masked(
    compute_logits: Callable[[Tensor], Tensor], clues: Tensor, seeds: Keys, decoding: Decoding
) -> tuple[Tensor, Tensor]:
    """Return the boards for `clues` (B, 81), and the number of calls of `compute_logits` that each board needed."""
    empty_counts, step_counts = (clues == 0).sum(dim=1), clues.new_zeros(len(clues))
    halt_check_interval = 1 if clues.is_cpu else GPU_HALT_CHECK_INTERVAL
    boards = clues
    for step in range(1, decoding.steps + 1):
        logits = compute_logits(boards).to(clues.device)
        fixed_digits = clues if decoding.remask else boards
        is_free, scores = fixed_digits == 0, decoding.score_cells(logits, seeds, step)
        step_counts += is_free.any(dim=1) if decoding.is_adaptive else 1
        is_revealed = select_top_cells(scores, is_free, decoding.count_reveals(scores, is_free, empty_counts, step))
        boards = torch.where(is_revealed, logits.argmax(dim=2) + 1, fixed_digits)
        if decoding.is_adaptive and step % halt_check_interval == 0 and boards.all():
            break
    return boards, step_counts


@dataclass(frozen=True)
class LogitsPolicy:
    """The board policy for a user's masked model."""

    compute_logits: Callable[[Grids], Any]  # from (n, 81) digits with 0 for masked, to an (n, 81, 9) array or tensor
    decoding: Decoding

    @torch.no_grad()
    def boards(self, puzzles: Grids, seeds: Keys | None = None) -> Boards:
        seeds = compute_puzzle_keys(puzzles) if seeds is None else seeds
        boards, passes = decode_masked(
            self.query_model, torch.from_numpy(puzzles.astype(np.int64)), seeds, self.decoding
        )
        return Boards(boards.byte().numpy(), passes.numpy())

    def query_model(self, boards: Tensor) -> Tensor:
        """Return the model's validated logits on the CPU, where it takes its `boards`."""
        reply, expected_shape = self.compute_logits(boards.byte().numpy()), (*boards.shape, 9)
        requirement = f"`logits` must return numbers of shape {expected_shape}, for the digits 1 to 9"
        try:
            logits = reply.cpu().double() if isinstance(reply, Tensor) else torch.tensor(np.asarray(reply, np.float64))
        except (TypeError, ValueError) as error:
            raise InputError(f"{requirement}, not a {type(reply).__name__}: {error}") from error
        if logits.shape != expected_shape:
            raise InputError(f"{requirement}, not shape {tuple(logits.shape)}.")
        if not logits.amax(dim=2)[boards == 0].isfinite().all():
            raise InputError("`logits` returned NaN, +inf, or -inf for all digits of a masked cell. Check the model.")
        return logits


@dataclass(frozen=True)
class DiffusionPolicy:
    network: DiffusionNetwork
    decoding: Decoding

    @torch.no_grad()
    def boards(self, puzzles: Grids, seeds: Keys | None = None) -> Boards:
        seeds = compute_puzzle_keys(puzzles) if seeds is None else seeds
        # Every batch is padded to one size, since the rounding of a matrix product can depend on its size.
        batch_size = CPU_BATCH_SIZE if next(self.network.parameters()).is_cpu else GPU_BATCH_SIZE
        batches = np.resize(np.arange(len(puzzles)), (math.ceil(len(puzzles) / batch_size), batch_size))
        results = [self.decode_batch(puzzles[rows], seeds[rows]) for rows in batches]
        boards, step_counts = (torch.cat(parts)[: len(puzzles)].cpu() for parts in zip(*results, strict=True))
        passes, flops = step_counts * self.network.pass_count, step_counts.double() * self.network.step_flops
        return Boards(boards.byte().numpy(), passes.numpy(), flops=flops.numpy())

    def decode_batch(self, puzzles: Grids, seeds: Keys) -> tuple[Tensor, Tensor]:
        device = next(self.network.parameters()).device
        state: RecurrentState = None

        def compute_logits(boards: Tensor) -> Tensor:
            nonlocal state
            logits_by_pass, state = self.network(boards.to(device), state)
            logits: Tensor = logits_by_pass[-1]
            return logits

        clues = torch.from_numpy(puzzles).to("cpu" if device.type == "mps" else device)  # MPS has no float64
        return decode_masked(compute_logits, clues.long(), seeds, self.decoding)
