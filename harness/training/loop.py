"""The training loop for every kind of model, on one or more devices.

A step's randomness depends only on the seed, the phase, the step and the process index. The weights, the optimizer
state and the history therefore suffice for a killed run to resume exactly as if it had not been interrupted.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Protocol

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.optim import Optimizer

from sdlm.console import print_notice, show_progress
from sdlm.errors import InputError
from sdlm.sudoku.rng import Keys, create_keys

from ..api.task import Settings as PolicySettings
from ..models.runtime import translate_memory_errors
from .config import Settings
from .history import HistoryEntry, ValidationScores
from .storage import ResumeState, TrainingRun

MAX_GRADIENT_NORM = 1.0
LOSS_READ_INTERVAL = 16  # steps; reading a loss waits for the device
type LossFunction = Callable[[], Tensor]  # runs the forward pass of one batch
type Metrics = dict[str, float]  # by field name of HistoryEntry


class StepInputs(NamedTuple):
    shared_key: Keys  # one key, equal in all processes
    batch_keys: Keys  # this process's key for each example, with shape (accumulation, batch_size)
    scores: ValidationScores  # of the latest validation


class Update(NamedTuple):
    """One optimizer update."""

    loss_functions: Sequence[LossFunction]  # one for each accumulated batch
    metrics: Metrics


class PendingUpdate(NamedTuple):
    """An update whose results are still on the device."""

    step: int
    metrics: Metrics
    loss_and_norm: Tensor  # the mean loss over all processes, and the gradient's norm


@dataclass(frozen=True)
class Phase:
    name: str
    step_count: int
    learning_rate: float  # the peak
    generate_updates: Callable[[StepInputs], Iterator[Update]]  # of one step
    policy_settings: PolicySettings  # the defaults for evaluating its checkpoints


class Trainer(Protocol):
    model: torch.nn.Module
    phases: list[Phase]

    def compute_validation_scores(self) -> ValidationScores: ...
    def export_model(self, directory: Path) -> None: ...


class LossModule(torch.nn.Module):
    """DistributedDataParallel synchronizes gradients only for a loss that the wrapped module's `forward` returns."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute_loss: LossFunction) -> Tensor:
        return compute_loss()


class TrainingLoop:
    def __init__(self, trainer: Trainer, run: TrainingRun, settings: Settings, accelerator: Accelerator) -> None:
        self.trainer, self.run, self.settings, self.accelerator = trainer, run, settings, accelerator
        self.loss_module = accelerator.prepare(LossModule(trainer.model))
        self.weights = {name: weight for name, weight in trainer.model.named_parameters() if weight.requires_grad}
        self.history: list[HistoryEntry] = []

    @translate_memory_errors("Lower --batch-size, or else the size of the model or its inputs, under another --name.")
    def run_phases(self) -> list[HistoryEntry]:
        """Run the remaining steps of every phase, and return the whole history."""
        state = self.run.load_resume_state()
        if state:
            self.trainer.model.load_state_dict(state.weights, strict=False)
            self.history = state.history
            if self.accelerator.is_main_process:
                print_notice(f"Resuming from step {self.history[-1].step} of {self.history[-1].phase}.")
        else:
            self.history = [HistoryEntry(phase="start", step=0, scores=self.validate_model())]
        for phase in self.trainer.phases:
            step_count = min(phase.step_count, self.settings.max_steps or phase.step_count)
            completed_steps = max((entry.step for entry in self.history if entry.phase == phase.name), default=0)
            if completed_steps < step_count:
                optimizer = self.create_optimizer()
                if state and completed_steps:
                    optimizer.load_state_dict(state.optimizer_state)
                self.run_phase(phase, optimizer, completed_steps, step_count)
        return self.history

    def create_optimizer(self) -> Optimizer:
        """The stored optimizer state depends on the order of the groups and of their parameters."""
        matrices = [weight for weight in self.weights.values() if weight.ndim > 1]
        vectors = [weight for weight in self.weights.values() if weight.ndim <= 1]
        groups: list[dict[str, Any]]
        groups = [{"params": matrices, "weight_decay": self.settings.weight_decay}, {"params": vectors}]
        return torch.optim.AdamW(groups, weight_decay=0, fused=True)

    def run_phase(self, phase: Phase, optimizer: Optimizer, completed_steps: int, step_count: int) -> None:
        update_metrics: list[Metrics] = []  # since the last checkpoint
        pending_updates: list[PendingUpdate] = []
        step_offset = sum({entry.phase: entry.step for entry in self.history if entry.phase != phase.name}.values())
        is_main_process = self.accelerator.is_main_process
        if is_main_process:  # a redirected standard error gets no progress bar
            print_notice(f"{phase.name}: training steps {completed_steps + 1:,} to {step_count:,}.")
        with show_progress(phase.name, step_count, completed_steps) if is_main_process else nullcontext() as advance:
            for step in range(completed_steps + 1, step_count + 1):
                for group in optimizer.param_groups:
                    group["lr"] = phase.learning_rate * compute_schedule_factor(step, step_count, self.settings.warmup)
                for update in phase.generate_updates(self.seed_step(phase, step)):
                    loss_and_norm = self.apply_update(update.loss_functions, optimizer)
                    pending_updates.append(PendingUpdate(step, update.metrics, loss_and_norm))
                is_checkpoint = step % self.settings.checkpoint_every == 0 or step == step_count
                if is_checkpoint or step % LOSS_READ_INTERVAL == 0:
                    update_metrics += self.read_updates(pending_updates, phase, step_offset)
                    pending_updates = []
                if is_checkpoint:
                    entry = self.create_history_entry(phase, step, update_metrics)
                    self.accelerator.log(
                        {name: score.value for name, score in entry.scores.items()}, step_offset + step
                    )
                    self.save_checkpoint(phase, entry, optimizer)
                    update_metrics = []
                if advance:
                    advance(1)

    def seed_step(self, phase: Phase, step: int) -> StepInputs:
        """Seed torch for `step` of `phase`, and return the keys from which that step samples."""
        stream_name = f"{self.settings.seed}:{phase.name}:{step}"
        shape = (self.settings.accumulation, self.settings.batch_size)
        first_index = self.accelerator.process_index * math.prod(shape)
        keys = create_keys(stream_name, range(first_index, first_index + math.prod(shape)))
        torch.manual_seed(int(keys[0]))
        return StepInputs(create_keys(f"{stream_name}:shared", range(1)), keys.reshape(shape), self.history[-1].scores)

    def apply_update(self, loss_functions: Sequence[LossFunction], optimizer: Optimizer) -> Tensor:
        """Take one optimizer step on the mean of `loss_functions` over all processes. Return its `loss_and_norm`."""
        process_loss = torch.zeros((), device=self.accelerator.device)
        for compute_loss in loss_functions:
            with nullcontext() if compute_loss is loss_functions[-1] else self.accelerator.no_sync(self.loss_module):
                scaled_loss = self.loss_module(compute_loss) / len(loss_functions)
                scaled_loss.backward()
            process_loss += scaled_loss.detach()
        gradient_norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), MAX_GRADIENT_NORM)
        optimizer.step()
        optimizer.zero_grad()
        return torch.stack([self.accelerator.reduce(process_loss, "mean"), gradient_norm])

    def read_updates(self, updates: list[PendingUpdate], phase: Phase, step_offset: int) -> list[Metrics]:
        """Return the metrics of `updates` and log each step's last. Raise InputError for the first that diverged."""
        values, update_metrics = torch.stack([update.loss_and_norm for update in updates]).tolist(), []
        for update, (loss, gradient_norm) in zip(updates, values, strict=True):
            if not math.isfinite(loss + gradient_norm):
                raise self.create_divergence_error(phase, update.step)
            update_metrics.append(update.metrics | {"loss": loss})
        for step, metrics in {
            update.step: metrics for update, metrics in zip(updates, update_metrics, strict=True)
        }.items():
            self.accelerator.log(metrics, step_offset + step)
        return update_metrics

    def create_divergence_error(self, phase: Phase, step: int) -> InputError:
        checkpoint = self.history[-1].checkpoint
        status = f"The last checkpoint is {self.run.directory / checkpoint}." if checkpoint else "No checkpoint exists."
        return InputError(
            f"The loss or the weights are not finite at step {step} of {phase.name}. {status} Lower the learning rate."
        )

    def validate_model(self) -> ValidationScores:
        self.trainer.model.eval()
        with torch.no_grad():
            return self.trainer.compute_validation_scores()

    def create_history_entry(self, phase: Phase, step: int, update_metrics: list[Metrics]) -> HistoryEntry:
        """Validate the model, and return an entry with its scores and the means of `update_metrics`."""
        if not all(weight.isfinite().all() for weight in self.weights.values()):
            raise self.create_divergence_error(phase, step)
        means = {name: fmean(metrics[name] for metrics in update_metrics) for name in update_metrics[0]}
        checkpoint = f"{phase.name}/step-{step:06}"
        return HistoryEntry(phase=phase.name, step=step, scores=self.validate_model(), checkpoint=checkpoint, **means)

    def save_checkpoint(self, phase: Phase, entry: HistoryEntry, optimizer: Optimizer) -> None:
        """Append `entry` to the history. The main process writes its checkpoint, the resume state and the results."""
        self.history.append(entry)
        if self.accelerator.is_main_process:
            self.run.save_checkpoint(entry, phase.policy_settings, self.trainer.export_model)
            weights = {name: weight.detach() for name, weight in self.weights.items()}
            self.run.save_resume_state(ResumeState(weights, optimizer.state_dict(), self.history))
            self.run.save_results(self.history)
            scores = ", ".join(f"{name} {score.value:.1%}" for name, score in entry.scores.items())
            print_notice(f"{entry.checkpoint}: loss {entry.loss:.4f}; {scores}")
        self.accelerator.wait_for_everyone()


def compute_schedule_factor(step: int, step_count: int, warmup: float) -> float:
    """Return the learning rate's factor: a linear rise over the fraction `warmup`, then a cosine to just above 0."""
    peak_step = max(round(warmup * step_count), 1)
    if step <= peak_step:
        return step / peak_step
    return (1 + math.cos(math.pi * (step - peak_step) / (step_count + 1 - peak_step))) / 2
