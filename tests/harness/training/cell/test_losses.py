import numpy as np
import pytest
import torch

from sdlm.harness import UNPARSABLE
from sdlm.harness.training.cell.initialization import InitialModel
from sdlm.harness.training.cell.losses import (
    Rollout,
    compute_advantages,
    compute_log_probabilities,
    compute_reward,
    compute_sft_loss,
)
from sdlm.harness.training.config import CellSettings
from tests.language_models import DEVICES, backpropagate_reference_loss, load_reference_model

PROMPTS = [[[5, 6, 7, 8, 9], [5, 6, 7, 3]], [[5, 6, 4, 4, 4, 1], [5, 6, 4, 4, 2, 2, 2], [5, 6, 4, 4, 3]]]
ANSWERS = [[[11, 12, 2], [2]], [[13, 14, 15, 16, 2], [17, 2], [11, 2]]]
ANSWER_LENGTHS = [3, 1, 5, 2, 2]


def load_trainable_model(qwen, adapter, device="cpu"):
    settings = CellSettings(model=str(qwen), adapter=str(adapter), prompt="default", dtype="float32")
    return InitialModel.from_settings(settings, device).load_model().get_base_model().eval()


def get_gradients(model):
    return {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("latent_steps", range(4))
def test_packed_sft_matches_the_reference_loss_and_gradients(qwen, adapter, device, latent_steps):
    model, reference = load_trainable_model(qwen, adapter, device), load_reference_model(qwen, adapter, device=device)
    loss = compute_sft_loss(model, PROMPTS, ANSWERS, latent_steps)
    loss.backward()
    expected_loss, gradients = (
        backpropagate_reference_loss(reference, PROMPTS, ANSWERS, latent_steps),
        get_gradients(model),
    )
    assert loss.item() == pytest.approx(expected_loss, rel=1e-5)
    assert len(gradients) == 28 and all(gradient.abs().max() > 1e-3 for gradient in gradients.values())
    torch.testing.assert_close(gradients, get_gradients(reference), rtol=1e-3, atol=1e-4)


def test_grpo_gradient_follows_the_advantages_until_the_ratio_is_clipped(qwen, adapter):
    model, advantages = load_trainable_model(qwen, adapter), [1.0, -1.0, 0.5, -2.0, 0.25]
    rollout = Rollout(model, PROMPTS, ANSWERS, advantages, sample_count=8, latent_steps=2, clip=0.2)
    rollout.compute_loss().backward()
    gradients = get_gradients(model)
    model.zero_grad()
    log_probabilities = compute_log_probabilities(model, PROMPTS, ANSWERS, 2).split(ANSWER_LENGTHS)
    objective = sum(advantage * values.mean() for advantage, values in zip(advantages, log_probabilities, strict=True))
    (-objective / 8).backward()
    torch.testing.assert_close(gradients, get_gradients(model), rtol=1e-3, atol=1e-5)

    model.zero_grad()
    rollout.old_log_probabilities -= torch.tensor(advantages).sign().repeat_interleave(torch.tensor(ANSWER_LENGTHS))
    rollout.compute_loss().backward()
    assert not any(gradient.any() for gradient in get_gradients(model).values())


@pytest.mark.parametrize(
    ("answer_set", "true_set", "stage", "expected"),
    [
        (0b111, 0b111, 1, 7.5),
        (0b1011, 0b111, 1, 2.75),
        (0, 0b1, 2, -0.5),
        (0b1, 0b11, 1, -0.25),
        (0b100, 0b11, 1, -2.5),
        (0b1, 0b11, 2, 1.25),
        (0b1, 0b1, 1, 1.25),
        (UNPARSABLE, 0b1, 3, -4),
    ],
)
def test_rewards(answer_set, true_set, stage, expected):
    assert compute_reward(answer_set, true_set, stage) == expected


def test_advantages_are_standardized_within_each_group():
    advantages = compute_advantages(np.array([[1.0, 3, 1, 3], [5, 5, 5, 5]]))
    assert advantages.ravel() == pytest.approx([-1, 1, -1, 1, 0, 0, 0, 0], abs=1e-5)
