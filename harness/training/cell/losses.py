"""The SFT and GRPO losses. Both pack a grid's cells behind one prefix, and backpropagate through the latent steps."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from ...api.policy import UNPARSABLE
from ...models.runtime import upload_array
from ...policies.cell.logits import compute_logits
from ...policies.cell.packing import Packing, create_branch_mask, pack_tokens
from ...policies.cell.prompts import Prompts
from ...policies.cell.tree_attention import TreeKVCache

UNPARSABLE_REWARD = -4.0
CORRECT_DIGIT_REWARD = 1.25  # the n-th correct digit of an answer earns n times this
WRONG_DIGIT_PENALTY = 1.0
EMPTY_SET_PENALTY = 0.5
OVERCONFIDENCE_PENALTY = 1.5  # at stage 1, for a single digit where the true set has several


def compute_log_probabilities(model: PreTrainedModel, prompts: Prompts, answers: Prompts, latent_steps: int) -> Tensor:
    """Return the log probability of every token of `answers`, flattened in order.

    Each token is predicted after `latent_steps` latent steps from its position. These run in parallel for all tokens.
    """
    token_ids, packing = pack_tokens(answers, model.device, pad_left=False)
    length = packing.mask.shape[2]
    cache, prompt_states = TreeKVCache.prefill_prompts(model, prompts, length - 1 + length * latent_steps)
    hidden_states = Packing.from_mask(create_branch_mask(prompts), model.device).unpack_positions(prompt_states)
    if length > 1:
        inputs = [[answer[:-1] for answer in grid_answers] for grid_answers in answers]
        input_ids, input_packing = pack_tokens(inputs, model.device, pad_left=False)
        answer_states = input_packing.unpack_positions(cache.append_tokens(input_ids, input_packing))
        hidden_states = torch.cat([hidden_states, answer_states], dim=2)
    hidden_states = cache.run_latent_steps(packing.pack_positions(hidden_states), packing, latent_steps)
    return -torch.nn.functional.cross_entropy(compute_logits(model, hidden_states).float(), token_ids, reduction="none")


def compute_sft_loss(model: PreTrainedModel, prompts: Prompts, answers: Prompts, latent_steps: int) -> Tensor:
    return -compute_log_probabilities(model, prompts, answers, latent_steps).mean()


def compute_reward(answer_set: int, true_set: int, stage: int) -> float:
    """Return GRPO's reward for `answer_set`, which is UNPARSABLE or, like `true_set`, a bit mask of digits."""
    if answer_set == UNPARSABLE:
        return UNPARSABLE_REWARD
    correct_count, wrong_count = (answer_set & true_set).bit_count(), (answer_set & ~true_set).bit_count()
    reward = CORRECT_DIGIT_REWARD * correct_count * (correct_count + 1) / 2 - WRONG_DIGIT_PENALTY * wrong_count
    if answer_set == 0:
        reward -= EMPTY_SET_PENALTY
    if stage == 1 and answer_set.bit_count() == 1 and true_set.bit_count() > 1:
        reward -= OVERCONFIDENCE_PENALTY
    return reward


def compute_advantages(rewards: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `rewards` standardized within each row, which holds the samples for one prompt."""
    return np.asarray((rewards - rewards.mean(axis=1, keepdims=True)) / (rewards.std(axis=1, keepdims=True) + 1e-6))


@dataclass
class Rollout:
    """The sampled answers for one batch."""

    model: PreTrainedModel
    prompts: Prompts
    answers: Prompts
    advantages: list[float]  # of each answer
    sample_count: int  # includes the answers that were dropped because their advantage is 0
    latent_steps: int
    clip: float
    old_log_probabilities: Tensor | None = None

    def compute_loss(self) -> Tensor:
        """Return GRPO's clipped loss. The first call records the probabilities that all ratios are relative to."""
        log_probabilities = compute_log_probabilities(self.model, self.prompts, self.answers, self.latent_steps)
        if self.old_log_probabilities is None:
            self.old_log_probabilities = log_probabilities.detach()
        lengths = [len(answer) for grid_answers in self.answers for answer in grid_answers]
        advantages = upload_array(
            np.divide(self.advantages, lengths, dtype="float32").repeat(lengths), self.model.device
        )
        ratios = (log_probabilities - self.old_log_probabilities).exp()
        objective = torch.minimum(ratios * advantages, ratios.clamp(1 - self.clip, 1 + self.clip) * advantages)
        return -objective.sum() / self.sample_count
