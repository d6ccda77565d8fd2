"""The transformers backend either computes a model's own function or refuses the model."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from sdlm.errors import InputError
from sdlm.harness.models.runtime import Runtime
from sdlm.harness.policies.cell.answers import Decoding
from sdlm.harness.policies.cell.compatibility import check_training_logits
from sdlm.harness.policies.cell.decoding import complete_prompts
from sdlm.harness.policies.cell.transformers_backend import load_model
from sdlm.harness.policies.cell.tree_attention import TreeKVCache, compute_tree_attention
from sdlm.harness.training.cell.initialization import InitialModel
from sdlm.harness.training.cell.losses import compute_sft_loss
from sdlm.harness.training.config import CellSettings
from tests.language_models import (
    backpropagate_reference_loss,
    compute_reference_logits,
    generate_reference_answer,
    load_reference_model,
)

SHAPE = {"vocab_size": 64, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
SHAPE |= {"initializer_range": 0.15, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LLAMA_STYLE = {"intermediate_size": 32, "num_key_value_heads": 2}
EXPERTS = LLAMA_STYLE | {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
PROMPTS = [[[*range(3, 30), 40], [*range(3, 30), 41, 42]], [[3, 4, 50]]]
DECODING = Decoding(1, frozenset(), max_tokens=2)

SUPPORTED = {
    "afmoe": EXPERTS | {"head_dim": 16},
    "falcon": {},
    "gemma3_text": LLAMA_STYLE | {"head_dim": 16},
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 32},
    "gptj": {"rotary_dim": 8},
    "granite": LLAMA_STYLE | {"logits_scaling": 4.0, "embedding_multiplier": 2.0},
    "mistral": LLAMA_STYLE,
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 16},
    "stablelm": LLAMA_STYLE,
}
LOGIT_TRANSFORMS = {
    "cohere": LLAMA_STYLE | {"logit_scale": 0.25},
    "gemma2": LLAMA_STYLE | {"head_dim": 16, "attn_logit_softcapping": None, "final_logit_softcapping": 1.5},
    "granite": SUPPORTED["granite"],
}
UNSUPPORTED = [
    ("bert", {"intermediate_size": 32, "is_decoder": True}, "other hidden states"),  # a transform before the head
    ("doge", LLAMA_STYLE, "uses `attention_mask`"),
    ("falcon", {"alibi": True}, ""),
    ("gemma2", LLAMA_STYLE | {"head_dim": 16}, "uses `softcap`"),
    ("lfm2", LLAMA_STYLE | {"layer_types": ["conv", "full_attention"]}, "has conv layers"),
    ("llama", LLAMA_STYLE | {"is_causal": False}, "not causal"),
    ("mpt", {}, "does not accept a custom attention"),
    ("phimoe", LLAMA_STYLE | {"num_local_experts": 2, "sliding_window": 16}, "sliding window"),  # only in its mask
]


def create_model(directory, model_type, settings, dtype="float32"):
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SHAPE | settings)).save_pretrained(directory)
    return load_model(directory, None, Runtime("transformers", dtype, "cpu", 9999, {}, False))


@pytest.mark.parametrize("model_type", SUPPORTED)
def test_a_supported_architecture_gives_the_reference_tokens(tmp_path, model_type):
    model, reference = create_model(tmp_path, model_type, SUPPORTED[model_type]), load_reference_model(tmp_path)
    expected = [generate_reference_answer(reference, prompt, DECODING) for cells in PROMPTS for prompt in cells]
    assert complete_prompts(model, PROMPTS, DECODING, 9999) == expected
    assert create_model(tmp_path, model_type, SUPPORTED[model_type], "bfloat16").dtype == torch.bfloat16


@pytest.mark.parametrize("model_type", LOGIT_TRANSFORMS)
def test_sampling_and_the_loss_use_scaled_or_soft_capped_logits(tmp_path, model_type):
    model, reference = create_model(tmp_path, model_type, LOGIT_TRANSFORMS[model_type]), load_reference_model(tmp_path)
    check_training_logits(model)
    sampled_logits = []

    def record_logits(logits):
        sampled_logits.append(logits)
        return logits.argmax(dim=-1)

    complete_prompts(model, PROMPTS, DECODING, 9999, record_logits)
    expected_logits = [compute_reference_logits(reference, prompt, 1) for cells in PROMPTS for prompt in cells]
    torch.testing.assert_close(sampled_logits[0], torch.stack(expected_logits), rtol=0, atol=1e-4)

    answers = [[[7, 8], [9]], [[10, 11]]]
    expected_loss = backpropagate_reference_loss(reference, PROMPTS, answers, 1)
    assert compute_sft_loss(model, PROMPTS, answers, 1).item() == pytest.approx(expected_loss, rel=1e-5)
    check_training_logits(create_model(tmp_path, model_type, LOGIT_TRANSFORMS[model_type], "bfloat16"))


def test_an_unimplemented_logit_transform_is_evaluated_but_not_trained(qwen, tmp_path):
    """HyperCLOVAX multiplies by `logits_scaling`, where Granite divides."""
    model = create_model(tmp_path, "hyperclovax", LLAMA_STYLE | {"logits_scaling": 2.0})
    expected = generate_reference_answer(load_reference_model(tmp_path), PROMPTS[1][0], DECODING)
    assert complete_prompts(model, PROMPTS[1:], DECODING, 9999) == [expected]
    AutoTokenizer.from_pretrained(qwen).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="cannot train a hyperclovax model"):
        InitialModel.from_settings(CellSettings(model=str(tmp_path)), "cpu").load_model()


@pytest.mark.parametrize(("model_type", "settings", "cause"), UNSUPPORTED, ids=[case[0] for case in UNSUPPORTED])
def test_an_unsupported_architecture_gives_one_error(tmp_path, model_type, settings, cause):
    with pytest.raises(InputError, match=f"cannot run this model: .*{cause}"):
        complete_prompts(create_model(tmp_path, model_type, settings), PROMPTS, DECODING, 9999)


@pytest.mark.parametrize("name", ["position_bias", "sinks", "s_aux", "indices", "a_future_feature"])
def test_an_unimplemented_attention_argument_is_refused(name):
    tensor = torch.zeros(1, 1, 1, 4)
    with pytest.raises(InputError, match=f"uses `{name}`"):
        compute_tree_attention(None, tensor, tensor, tensor, None, **{name: tensor})


def test_attention_dropout_applies_only_in_training(tmp_path):
    model = create_model(tmp_path, "llama", LLAMA_STYLE | {"attention_dropout": 0.5})
    assert torch.equal(
        TreeKVCache.prefill_prompts(model, PROMPTS, 0)[1], TreeKVCache.prefill_prompts(model, PROMPTS, 0)[1]
    )
    assert not torch.equal(
        TreeKVCache.prefill_prompts(model.train(), PROMPTS, 0)[1], TreeKVCache.prefill_prompts(model, PROMPTS, 0)[1]
    )
