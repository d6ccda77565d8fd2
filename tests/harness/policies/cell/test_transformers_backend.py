"""In float32 the transformers backend gives the tokens of the reference implementation."""

import pytest

from sdlm.errors import InputError
from sdlm.harness.policies.cell.answers import Decoding
from sdlm.harness.policies.cell.batching import split_batches
from sdlm.harness.policies.cell.template import read_template
from tests.harness.policies.cell.backend_inputs import (
    RAGGED_TEMPLATE,
    create_inputs,
    generate_reference_answers,
    load_transformers_backend,
)
from tests.language_models import DEVICES, load_reference_model, save_adapter, save_tiny_qwen


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("latent_steps", range(4))
@pytest.mark.parametrize(
    ("template", "is_constrained"),
    [(read_template("default"), False), (RAGGED_TEMPLATE, False), (RAGGED_TEMPLATE, True)],
    ids=["default", "ragged", "constrained"],
)
def test_every_batch_size_gives_the_reference_tokens(qwen, adapter, device, template, is_constrained, latent_steps):
    prompts, decoding = create_inputs(qwen, template, latent_steps, is_constrained)
    expected = generate_reference_answers(load_reference_model(qwen, adapter, device=device), prompts, decoding)
    assert len(set(map(tuple, expected))) > 1
    complete_prompts = load_transformers_backend(qwen, adapter, device)
    for batch_tokens in (1, 700, 100_000):
        assert complete_prompts(prompts, decoding, batch_tokens) == expected


def test_adapters_and_latent_steps_change_the_answers(qwen, adapter):
    cases = [(None, 0), *((adapter, latent_steps) for latent_steps in range(4))]
    answers = [
        load_transformers_backend(qwen, directory)(*create_inputs(qwen, RAGGED_TEMPLATE, latent_steps), 9999)
        for directory, latent_steps in cases
    ]
    assert len(set(map(str, answers))) == len(cases)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("settings", [{"target_modules": ["q_proj", "lm_head"]}, {"lora_bias": True}])
def test_an_adapter_that_cannot_be_merged_gives_the_reference_tokens(tmp_path, settings):
    base = save_tiny_qwen(tmp_path / "base", tie_word_embeddings=True)
    adapter, inputs = save_adapter(base, tmp_path / "adapter", **settings), create_inputs(base, RAGGED_TEMPLATE, 1)
    expected = generate_reference_answers(load_reference_model(base, adapter), *inputs)
    assert load_transformers_backend(base, adapter)(*inputs, 9999) == expected


def test_prompts_without_a_shared_prefix_give_the_reference_tokens(qwen):
    prompts, decoding = [[[5], [6, 7]], [], [[8, 9, 10]], [[11, 12], [11, 12]]], Decoding(1, frozenset())
    expected = generate_reference_answers(load_reference_model(qwen), prompts, decoding)
    assert load_transformers_backend(qwen, None)(prompts, decoding, 9999) == expected


def test_batches_fit_the_token_budget():
    prompts = [[[0] * 50 + [cell] for cell in range(cell_count)] for cell_count in (30, 3, 3, 3)]
    assert [list(map(len, batch)) for batch in split_batches(prompts, 9, 200)] == [[15], [15], [3, 3], [3]]


def test_a_sliding_window_shorter_than_the_prompt_is_refused(tmp_path):
    base = save_tiny_qwen(tmp_path, use_sliding_window=True, sliding_window=16, max_window_layers=0)
    with pytest.raises(InputError, match="sliding window"):
        load_transformers_backend(base, None)(*create_inputs(base, RAGGED_TEMPLATE, 0), 9999)
