import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from sdlm.errors import InputError
from sdlm.harness.api.options import RuntimeConfig
from sdlm.harness.models.runtime import Runtime
from sdlm.harness.policies.board import transformers_backend
from sdlm.harness.policies.board.local_backend import Request
from sdlm.harness.policies.board.transformers_backend import TransformersGenerator, load_model
from tests.language_models import DEVICES, load_reference_model

STOP_TOKEN_IDS = frozenset(range(40, 64, 3))
SHAPE = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}
ATTENTION = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 48, "head_dim": 8}
LINEAR_ATTENTION = {
    f"linear_{name}": 4 for name in ("key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads")
}
ARCHITECTURES = {  # the cell policy's tree attention refuses all but the first
    "gpt2": {"num_attention_heads": 4},
    "gemma2": ATTENTION | {"sliding_window": 4, "attn_logit_softcapping": 2.0, "tie_word_embeddings": False},
    "falcon": {"num_attention_heads": 4, "alibi": True},
    "rwkv": {"attention_hidden_size": 32, "intermediate_size": 48},
    "recurrent_gemma": ATTENTION | {"num_hidden_layers": 3, "lru_width": 32, "tie_word_embeddings": False},
    "mamba": {"state_size": 4, "tie_word_embeddings": False},
    "qwen3_5_text": ATTENTION | LINEAR_ATTENTION | {"layer_types": ["linear_attention", "full_attention"]},
}


def create_requests(count=7):
    generator = torch.Generator().manual_seed(0)
    prompts = [torch.randint(3, 96, (5 + index % 4,), generator=generator).tolist() for index in range(count)]
    prompts += prompts[:2]  # as for several samples
    return [Request(prompt, 10 + index % 3, 2**64 - 1 - index) for index, prompt in enumerate(prompts)]


@torch.no_grad()
def generate_reference_tokens(model, request):
    tokens = []
    while len(tokens) < request.max_tokens and not STOP_TOKEN_IDS.intersection(tokens):
        input_ids = torch.tensor([request.prompt + tokens], device=model.device)
        tokens.append(int(model(input_ids, use_cache=False).logits[0, -1].argmax()))
    return tokens


def load_float32_model(directory, adapter=None, device="cpu"):
    runtime = Runtime.from_config(RuntimeConfig(backend="transformers", dtype="float32", device=device))
    return load_model(directory, adapter, runtime)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("has_adapter", [False, True])
def test_greedy_tokens_equal_the_reference_despite_the_models_repetition_penalty(qwen, adapter, has_adapter, device):
    adapter, requests = adapter if has_adapter else None, create_requests()
    reference_model = load_reference_model(qwen, adapter, device=device)
    assert reference_model.generation_config.repetition_penalty > 1
    generator = TransformersGenerator(load_float32_model(qwen, adapter, device), STOP_TOKEN_IDS, 0, 1000)
    assert generator.generate_tokens(requests) == [generate_reference_tokens(reference_model, r) for r in requests]


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_other_architectures_equal_the_reference(model_type, tmp_path):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SHAPE | ARCHITECTURES[model_type]))
    model.save_pretrained(tmp_path)
    requests = create_requests()
    expected = [generate_reference_tokens(model.eval(), request) for request in requests]
    assert len(set(map(len, expected))) > 2
    generator = TransformersGenerator.from_model(load_float32_model(tmp_path), STOP_TOKEN_IDS, 0, 1000)
    assert generator.batch_tokens == (1 if model_type in ("rwkv", "recurrent_gemma") else 1000)
    assert generator.generate_tokens(requests) == expected


@pytest.mark.parametrize("temperature", [0, 1.5])
def test_tokens_do_not_depend_on_the_batch_which_stays_within_batch_tokens(qwen, temperature, monkeypatch):
    model, requests, shapes = load_float32_model(qwen), create_requests(), []
    expected = TransformersGenerator(model, STOP_TOKEN_IDS, temperature, 1).generate_tokens(requests)
    monkeypatch.setattr(transformers_backend, "RESERVED_TOKENS", 4)  # so that sequences are evicted
    model.register_forward_hook(
        lambda _, __, output: shapes.append((len(output.logits), output.cache.get_seq_length()))
    )
    assert (
        TransformersGenerator(model, STOP_TOKEN_IDS, temperature, 60).generate_tokens(requests[::-1]) == expected[::-1]
    )
    assert max(row_count * length for row_count, length in shapes) <= 60
    assert max(shapes)[0] == 6


def test_finished_sequences_leave_the_batch_and_no_position_is_computed_twice(qwen):
    model, shapes = load_float32_model(qwen), []
    requests = [Request([5, 6, 7], 2, 0), Request([8, 9, 10], 4, 0), Request([5, 6, 7], 1, 1)]
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    TransformersGenerator(model, frozenset(), 0, 1000).generate_tokens(requests)
    assert shapes == [(2, 2), (3, 1), (2, 1), (1, 1), (1, 1)]


def test_samples_follow_the_whole_softmax_at_the_temperature(qwen):
    model, prompt, sample_count = load_float32_model(qwen), [5, 6, 7], 4000
    requests = [Request(prompt, 1, seed) for seed in range(sample_count)]
    tokens = TransformersGenerator(model, STOP_TOKEN_IDS, 1.5, 10**6).generate_tokens(requests)
    probabilities, order = (model(torch.tensor([prompt])).logits[0, -1] / 1.5).softmax(0).sort()
    frequencies = torch.tensor(tokens).flatten().bincount(minlength=len(order))[order] / sample_count
    assert (frequencies.cumsum(0) - probabilities.cumsum(0)).abs().max() < 1.63 / sample_count**0.5  # KS test at 1%


def test_overflow_is_an_error_and_not_a_reply(qwen):
    model = load_float32_model(qwen)
    model.model.norm.weight.data[0] = torch.inf
    with pytest.raises(InputError, match="logits are not finite"):
        TransformersGenerator(model, STOP_TOKEN_IDS, 0, 1000).generate_tokens(create_requests(2))
