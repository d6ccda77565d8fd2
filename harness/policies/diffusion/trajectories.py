"""Decodes with a recurrent denoiser: one trajectory for each puzzle, with no rule check, search or restart.

At each step the network sees its own last prediction under fresh Gaussian noise. A trajectory halts when its board is
confident and has stopped changing. A batch has a fixed number of slots, and a new puzzle takes over a halted slot.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sdlm.errors import InputError
from sdlm.sudoku import CELLS, Grids
from sdlm.sudoku.overlap import compute_puzzle_keys
from sdlm.sudoku.rng import Keys

from ...api.fields import format_flag
from ...api.options import Options
from ...api.policy import Boards
from ...api.task import Settings
from .denoiser import CANDIDATES, Denoiser, compile_function, encode_clues, run_step, translate_compiler_errors
from .rng import mix_bits, sample_normal, upload_keys

DEFAULT_PASSES = 4096
MIN_CONFIDENCE, MIN_STABLE_STEPS = 0.9, 5  # to halt, every empty cell keeps a digit this probable for this long
CPU_SLOTS, GPU_SLOTS = 8, 512
CPU_HALT_CHECK_INTERVAL, GPU_HALT_CHECK_INTERVAL = 8, 32  # steps


@dataclass(frozen=True)
class RecurrentDecoding:
    """The field names are options, and are stored in settings."""

    steps: int  # the maximum
    noise: float = 1.0  # the standard deviation of the input's noise
    feedback: float = 0.35  # the weight of the last prediction in the input

    @classmethod
    def from_options(cls, options: Options, loop_count: int) -> Self:
        """Return `options` with their defaults. Raise InputError for an option of masked decoding."""
        defaults = cls(steps=max(DEFAULT_PASSES // loop_count, 1)).settings
        for name in sorted(options.keys() - defaults.keys()):
            if options[name] is not False:
                raise InputError(f"{format_flag(name)} does not apply to a recurrent model, which masks no cell.")
        return cls(**defaults | {name: options[name] for name in options.keys() & defaults.keys()})

    @property
    def settings(self) -> Settings:
        return asdict(self)

    @property
    def is_random(self) -> bool:
        return self.noise > 0

    @property
    def label(self) -> str:
        return f"up to {self.steps:,} steps, noise {self.noise:g}, feedback {self.feedback:g}"


class Progress(NamedTuple):
    """Of the trajectory in each slot, which is the last axis."""

    keys: Tensor  # of the next step's noise
    digits: Tensor  # (81, B): the most probable ones; frozen once halted
    stable_steps: Tensor
    remaining_steps: Tensor  # frozen once halted

    def is_halted(self) -> Tensor:
        return (self.stable_steps >= MIN_STABLE_STEPS) | (self.remaining_steps == 0)


def create_noisy_board(keys: Tensor, probabilities: Tensor, scales: Tensor) -> Tensor:
    """Return the network's input. `scales` has the noise's and the feedback's, as a tensor to avoid recompilation."""
    return scales[0] * sample_normal(keys, CANDIDATES).view_as(probabilities) + scales[1] * probabilities


def finish_step(progress: Progress, logits: Tensor, clues: Tensor, scales: Tensor) -> tuple[Progress, Tensor]:
    """Return the progress after a step that gave `logits`, and the next step's input."""
    probabilities, is_halted = logits.softmax(dim=1), progress.is_halted()
    confidences, indices = probabilities.max(dim=1)
    digits = torch.where(clues > 0, clues, indices + 1)
    is_stable = ((digits == progress.digits) & (confidences >= MIN_CONFIDENCE) | (clues > 0)).all(dim=0)
    next_progress = Progress(
        keys=mix_bits(progress.keys),
        digits=torch.where(is_halted, progress.digits, digits),
        stable_steps=torch.where(is_halted, progress.stable_steps, (progress.stable_steps + 1) * is_stable),
        remaining_steps=progress.remaining_steps - (~is_halted).long(),
    )
    return next_progress, create_noisy_board(progress.keys, probabilities, scales)


class Slots:
    """A batch of trajectories on the network's device. Every slot starts out halted."""

    def __init__(self, network: Denoiser, decoding: RecurrentDecoding, slot_count: int) -> None:
        self.network, self.max_steps, self.device = network, decoding.steps, network.head.device
        with self.device:
            self.scales = torch.tensor([decoding.noise, decoding.feedback], dtype=torch.float32)
            self.state = torch.zeros(network.width, CELLS, 9, slot_count)
            self.noisy_board, self.clue_signs = torch.zeros(CELLS, 9, slot_count), torch.zeros(CELLS, 9, slot_count)
            self.clues = torch.zeros(CELLS, slot_count, dtype=torch.long)
            keys, stable_steps, remaining_steps = (torch.zeros(slot_count, dtype=torch.long) for _ in range(3))
            self.progress = Progress(keys, torch.zeros_like(self.clues), stable_steps, remaining_steps)

    def start_trajectories(self, slots: list[int], puzzles: Grids, seeds: Keys) -> None:
        """The first step of each sees the clues, and a blank in place of the noisy board."""
        self.clues[:, slots] = torch.from_numpy(puzzles.T.astype(np.int64)).to(self.device)
        self.clue_signs = encode_clues(self.clues)
        self.progress.keys[slots], self.progress.remaining_steps[slots] = (
            upload_keys(seeds, self.device),
            self.max_steps,
        )
        for values in (self.state, self.noisy_board, self.progress.digits, self.progress.stable_steps):
            values[..., slots] = 0

    def run_steps(self, step_count: int) -> None:
        for _ in range(step_count):
            self.state, logits = run_step(self.network, self.state, self.noisy_board, self.clue_signs)
            self.progress, self.noisy_board = compile_function(finish_step)(
                self.progress, logits, self.clues, self.scales
            )


@contextmanager
def use_one_thread() -> Iterator[None]:
    """How a sum is split among threads affects its rounding, which a long trajectory amplifies into another board."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@dataclass(frozen=True)
class RecurrentPolicy:
    network: Denoiser
    decoding: RecurrentDecoding

    @torch.no_grad()
    @use_one_thread()
    @translate_compiler_errors()
    def boards(self, puzzles: Grids, seeds: Keys | None = None) -> Boards:
        seeds, is_on_cpu = compute_puzzle_keys(puzzles) if seeds is None else seeds, self.network.head.is_cpu
        slot_count = CPU_SLOTS if is_on_cpu else GPU_SLOTS
        slots = Slots(self.network, self.decoding, slot_count)
        boards, step_counts = np.zeros_like(puzzles), np.zeros(len(puzzles), np.int64)
        rows_by_slot: dict[int, int] = {}
        next_row = 0
        while next_row < len(puzzles) or rows_by_slot:
            if free_slots := [slot for slot in range(slot_count) if slot not in rows_by_slot][
                : len(puzzles) - next_row
            ]:
                rows = range(next_row, next_row := next_row + len(free_slots))
                slots.start_trajectories(free_slots, puzzles[rows], seeds[rows])
                rows_by_slot |= zip(free_slots, rows, strict=True)
            slots.run_steps(CPU_HALT_CHECK_INTERVAL if is_on_cpu else GPU_HALT_CHECK_INTERVAL)
            progress = Progress(*(values.cpu() for values in slots.progress))
            for slot in rows_by_slot.keys() & set(np.flatnonzero(progress.is_halted()).tolist()):
                row = rows_by_slot.pop(slot)
                boards[row] = progress.digits[:, slot].numpy()
                step_counts[row] = self.decoding.steps - int(progress.remaining_steps[slot])
        flops = step_counts.astype(np.float64) * self.network.step_flops
        return Boards(boards, step_counts * self.network.pass_count, flops=flops)
