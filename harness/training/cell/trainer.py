"""The cell policy's curriculum. Stage i learns the stage-i sets with i latent steps, by SFT and then GRPO."""

from collections.abc import Iterator
from functools import partial
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from sdlm.sudoku import STAGES, Grids, consistent_values
from sdlm.sudoku.rng import Keys

from ...datasets.dataset import Dataset, reveal_cells
from ...policies.cell.answers import Decoding
from ...policies.cell.decoding import complete_prompts
from ...policies.cell.policy import ModelPolicy, check_sequence_length
from ...policies.cell.prompts import Prompts
from ...tasks.cell import CellTask
from ..config import CellSettings
from ..data import TrainingPuzzles
from ..history import ValidationScores
from ..loop import Phase, StepInputs, Update
from ..validation import extract_score, score_policy
from .backtracking import choose_stage
from .initialization import InitialModel
from .losses import Rollout, compute_advantages, compute_reward, compute_sft_loss


class PhasePlan(NamedTuple):
    stage: int
    method: str  # "sft" or "grpo"
    step_count: int
    learning_rate: float


def plan_phases(settings: CellSettings) -> list[PhasePlan]:
    """Return the phases that `settings` select, in order, omitting those with no steps."""
    plans = []
    for stage in range(settings.first_stage, settings.last_stage + 1):
        if stage > settings.first_stage or settings.first_phase == "sft":
            if stage == 1:
                plans.append(PhasePlan(stage, "sft", settings.sft_steps, settings.learning_rate))
            else:
                plans.append(PhasePlan(stage, "sft", settings.later_sft_steps, settings.later_learning_rate))
        plans.append(PhasePlan(stage, "grpo", settings.grpo_steps, settings.grpo_learning_rate))
    return [plan for plan in plans if plan.step_count]


def format_score_name(stage: int) -> str:
    """Return the stored key of the validation score for `stage`."""
    return f"stage {stage} exact sets"


class CellTrainer:
    def __init__(self, initial_model: InitialModel, puzzles: TrainingPuzzles, validation: Dataset) -> None:
        self.initial_model, self.puzzles = initial_model, puzzles
        self.settings, self.prompter = initial_model.settings, initial_model.prompter
        self.validation_table = validation.limit_empty_cells(self.settings.empties).table
        self.batch_tokens = initial_model.runtime.batch_tokens
        self.model = initial_model.load_model()
        self.causal_model = self.model.get_base_model() if self.settings.rank else self.model
        self.context_length = self.causal_model.config.max_position_embeddings
        base, tokenizer = initial_model.base, self.prompter.tokenizer
        self.stop_token_ids = base.read_stop_token_ids(tokenizer) if base else frozenset([tokenizer.eos_token_id])
        self.phases = list(map(self.create_phase, plan_phases(self.settings)))

    def create_phase(self, plan: PhasePlan) -> Phase:
        generate_updates = self.generate_sft_updates if plan.method == "sft" else self.generate_grpo_updates
        base, stage = self.initial_model.base, plan.stage
        policy_settings = {
            "base": base.digest if base else None,
            "prompt": self.initial_model.prompt,
            "stage": stage,
            "latent_steps": stage,
        }
        name = f"stage{stage}_{plan.method}"
        return Phase(name, plan.step_count, plan.learning_rate, partial(generate_updates, stage), policy_settings)

    def sample_examples(self, keys: Keys, stage: int, pool_size: int | None = None) -> tuple[Grids, list[int]]:
        """Return a grid for each of `keys`, and the true set at `stage` of every empty cell, flattened."""
        puzzles, solutions = self.puzzles.sample_puzzles(keys, self.settings.augment, pool_size)
        grids = reveal_cells(puzzles, solutions, self.settings.empties)
        return grids, consistent_values(grids, stage)[grids == 0].tolist()

    def generate_sft_updates(self, current_stage: int, inputs: StepInputs) -> Iterator[Update]:
        settings = self.settings
        exact_set_rates = {stage: inputs.scores[format_score_name(stage)].value for stage in STAGES}
        stage = choose_stage(
            inputs.shared_key,
            current_stage,
            exact_set_rates,
            settings.remember_rate,
            settings.backtrack_detect_threshold,
        )
        is_rehearsal = stage < current_stage
        self.model.train()
        loss_functions = []
        for keys in inputs.batch_keys:
            grids, true_sets = self.sample_examples(keys, stage, settings.backtrack_pool_rows if is_rehearsal else None)
            prompts = self.prompter.encode_prompts(grids, stage)
            check_sequence_length(prompts, stage, self.context_length)
            answers = group_by_grid(self.prompter.encode_answers(true_sets), prompts)
            loss_functions.append(partial(compute_sft_loss, self.causal_model, prompts, answers, stage))
        yield Update(loss_functions, {"rehearsal": is_rehearsal})

    def generate_grpo_updates(self, stage: int, inputs: StepInputs) -> Iterator[Update]:
        self.model.eval()  # with dropout, the probability ratios would differ from 1 before any update
        rollouts, mean_rewards = zip(*(self.sample_rollout(keys, stage) for keys in inputs.batch_keys), strict=True)
        for _ in range(self.settings.reuse):
            yield Update([rollout.compute_loss for rollout in rollouts], {"reward": float(np.mean(mean_rewards))})

    def sample_rollout(self, keys: Keys, stage: int) -> tuple[Rollout, float]:
        """Sample answers for every empty cell of the batch of `keys`. Return them and their mean reward."""
        group_size, policy = self.settings.samples, self.create_policy(stage)
        grids, true_sets = self.sample_examples(keys, stage)
        prompts = [
            [prompt for prompt in grid_prompts for _ in range(group_size)]
            for grid_prompts in self.prompter.encode_prompts(grids, stage)
        ]
        answers = complete_prompts(self.causal_model, prompts, policy.decoding, self.batch_tokens, sample_tokens)
        rewards = [
            compute_reward(answer_set, true_sets[index // group_size], stage)
            for index, answer_set in enumerate(policy.parse_answers(answers)[1])
        ]
        advantages = compute_advantages(np.reshape(rewards, (-1, group_size))).ravel()

        # An answer with advantage 0 has no gradient. One answer is always kept, so that every process runs backward.
        is_kept = advantages != 0
        is_kept[0] = True
        masks = group_by_grid(is_kept.tolist(), prompts)
        rollout = Rollout(
            self.causal_model,
            prompts=filter_sequences(prompts, masks),
            answers=filter_sequences(group_by_grid(answers, prompts), masks),
            advantages=advantages[is_kept].tolist(),
            sample_count=len(answers),
            latent_steps=stage,
            clip=self.settings.clip,
        )
        return rollout, float(np.mean(rewards))

    def create_policy(self, stage: int) -> ModelPolicy:
        decoding = Decoding(stage, self.stop_token_ids)
        backend = partial(complete_prompts, self.causal_model, decoding=decoding, batch_tokens=self.batch_tokens)
        return ModelPolicy(self.prompter, stage, decoding, self.context_length, backend)

    def compute_validation_scores(self) -> ValidationScores:
        scores = {}
        for stage in STAGES:
            stage_scores = score_policy(CellTask("sets", 1, stage), self.create_policy(stage), self.validation_table)
            scores[format_score_name(stage)] = extract_score(stage_scores["overall"], "exact_set")
        return scores

    def export_model(self, directory: Path) -> None:
        self.initial_model.save_model(self.model, directory)


def group_by_grid[T](values: list[T], prompts: Prompts) -> list[list[T]]:
    """Return `values`, which has one item for each prompt, nested like `prompts`."""
    iterator = iter(values)
    return [list(islice(iterator, len(grid_prompts))) for grid_prompts in prompts]


def filter_sequences(sequences: Prompts, masks: list[list[bool]]) -> Prompts:
    """Return the `sequences` whose value in `masks` is true, omitting grids that have none."""
    return [list(compress(group, mask)) for group, mask in zip(sequences, masks, strict=True) if any(mask)]


def sample_tokens(logits: torch.Tensor) -> torch.Tensor:
    return torch.multinomial(logits.float().nan_to_num().softmax(dim=-1), 1)[:, 0]
