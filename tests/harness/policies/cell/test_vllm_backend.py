"""A real vLLM engine gives the tokens of the reference implementation. Without a GPU each token is expensive."""

import shutil
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, NemotronConfig

from sdlm.errors import InputError
from sdlm.harness.api.spec import EngineRequirements
from sdlm.harness.models.adapters import Adapter
from sdlm.harness.models.language_model import LanguageModel
from sdlm.harness.models.runtime import Runtime
from sdlm.harness.models.vllm_client import VllmClient
from sdlm.harness.models.vllm_engine import EngineManager
from sdlm.harness.models.weights import Weights
from sdlm.harness.policies.cell.answers import Decoding, Grammar
from sdlm.harness.policies.cell.vllm_backend import VllmBackend
from tests.harness.policies.cell.adapter_files import edit_weights
from tests.harness.policies.cell.backend_inputs import (
    RAGGED_TEMPLATE,
    create_inputs,
    generate_reference_answers,
    load_transformers_backend,
)
from tests.language_models import SMOL, compute_reference_logits, load_reference_model, save_adapter
from tests.vllm_jobs import (
    Case,
    complete_cases,
    complete_with_corrupt_states,
    complete_with_preemption,
    measure_traffic,
)

# Both prompts have the same first block of the prefix cache (32 tokens), which must not be shared between adapters.
# Latent positions complete the second block of the longer one, which must not be reused for other embeddings.
PROMPTS = [[list(range(3, 43)), list(range(3, 65))]]
PLACEHOLDER_ID = 383  # the token under which the prefix cache holds those latent positions
FLOAT32_LORA = pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU, vLLM applies adapters only in 16 bits")


def create_case(base, adapter, latent_steps, is_constrained=False, max_tokens=2):
    grammar = Grammar(AutoTokenizer.from_pretrained(base), frozenset([2])) if is_constrained else None
    return Case(adapter, PROMPTS, Decoding(latent_steps, frozenset(), grammar, max_tokens))


def generate_expected_answers(base, case):
    return generate_reference_answers(load_reference_model(base, case.adapter_directory), case.prompts, case.decoding)


def add_stop_token(base, case):
    """Return `case` with a stop token that ends one answer after its first token, while the other continues."""
    stop_token_id = generate_expected_answers(base, case)[0][0]
    case = case._replace(decoding=replace(case.decoding, stop_token_ids=frozenset([stop_token_id])))
    assert list(map(len, generate_expected_answers(base, case))) == [1, case.decoding.max_tokens]
    return case


@FLOAT32_LORA
def test_one_engine_gives_the_reference_tokens_for_every_adapter(run_vllm_job, qwen, adapter, tmp_path):
    large_adapter = save_adapter(qwen, tmp_path, seed=1, r=128, use_rslora=True, target_modules=["v_proj", "up_proj"])
    cases = [
        add_stop_token(qwen, create_case(qwen, adapter, 0, max_tokens=4)),
        add_stop_token(qwen, create_case(qwen, adapter, 1)),
        create_case(qwen, adapter, 3),
        create_case(qwen, large_adapter, 2),
        create_case(qwen, None, 1),
        create_case(qwen, adapter, 3)._replace(prompts=[[[*PROMPTS[0][1], PLACEHOLDER_ID, PLACEHOLDER_ID, 5]]]),
        create_case(qwen, adapter, 0, is_constrained=True, max_tokens=6),
        create_case(qwen, large_adapter, 1, is_constrained=True, max_tokens=5),
    ]
    expected = [generate_expected_answers(qwen, case) for case in cases]
    assert len(set(map(str, expected))) == len(cases)
    assert run_vllm_job(complete_cases, qwen, cases) == expected


@FLOAT32_LORA
def test_an_adapter_is_applied_to_every_layer_or_refused(run_vllm_job, qwen, tmp_path):
    """Nemotron has no gate, so its `up_proj` is not fused. vLLM silently skips a layer that has another name."""
    base, shape = tmp_path / "base", {"hidden_size": 128, "intermediate_size": 96, "num_hidden_layers": 2}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 384, "initializer_range": 0.15}
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(NemotronConfig(**shape)).save_pretrained(base)
    AutoTokenizer.from_pretrained(qwen).save_pretrained(base)
    adapter = save_adapter(base, tmp_path / "adapter", target_modules=["up_proj"])
    duplicate, misnamed = (shutil.copytree(adapter, tmp_path / name) for name in ("duplicate", "misnamed"))
    edit_weights(misnamed, lambda weights: {key.replace("layers.1", "text.layers.1"): weights[key] for key in weights})
    cases = [create_case(base, directory, 0, max_tokens=4) for directory in (misnamed, adapter, duplicate)]

    error, answers, duplicate_answers = run_vllm_job(complete_cases, base, cases)
    assert "misnamed: its model has no layer model.text.layers.1.mlp.up_proj" in str(error)
    assert answers == duplicate_answers == generate_expected_answers(base, cases[1])
    assert answers != generate_expected_answers(base, cases[1]._replace(adapter_directory=None))


@torch.no_grad()
def test_float16_selects_tokens_close_to_the_best(run_vllm_job, qwen, adapter):
    """Rounding lowers a selected token's reference logit by a fraction of 1, and an extra latent step by several."""
    cases = [create_case(qwen, adapter, 0), create_case(qwen, adapter, 3), create_case(qwen, None, 2)]
    cases.append(create_case(qwen, adapter, 1, is_constrained=True))
    results = run_vllm_job(complete_cases, qwen, cases, "float16")
    for (adapter_directory, (prompts,), decoding), answers in zip(cases, results, strict=True):
        model, grammar = load_reference_model(qwen, adapter_directory), decoding.grammar
        for prompt, answer in zip(prompts, answers, strict=True):
            assert decoding.is_finished(answer)
            for index, token in enumerate(answer):
                logits = compute_reference_logits(model, prompt + answer[:index], decoding.latent_steps)
                allowed = grammar.get_allowed_tokens(answer[:index]) if grammar else list(range(len(logits)))
                assert token in allowed and logits[token] > logits[allowed].max() - 1


def test_wrong_embeddings_are_detected(run_vllm_job, qwen):
    assert "does not receive the hidden states" in str(run_vllm_job(complete_with_corrupt_states, qwen))


def test_a_latent_step_sends_no_bytes(run_vllm_job, qwen):
    """One embedding of this model has 512 bytes."""
    prompt = list(range(3, 103))
    no_step, one_step, three_steps = run_vllm_job(measure_traffic, qwen, prompt, (0, 1, 3))
    assert len(prompt) < no_step <= one_step < no_step + 100
    assert abs(three_steps - one_step) < 10


def test_a_preempted_request_keeps_its_latent_states(run_vllm_job, qwen):
    case = create_case(qwen, None, 3, max_tokens=1)
    assert run_vllm_job(complete_with_preemption, qwen, case) == generate_expected_answers(qwen, case)


@FLOAT32_LORA
def test_both_backends_give_the_reference_tokens_on_a_pretrained_model(run_vllm_job, tmp_path):
    adapter = save_adapter(SMOL, tmp_path, std=0.01)
    prompts, decoding = create_inputs(SMOL, RAGGED_TEMPLATE, 0)
    cases = [Case(adapter, prompts[2:], replace(decoding, latent_steps=steps, max_tokens=2)) for steps in (0, 2)]
    reference, complete_prompts = load_reference_model(SMOL, adapter), load_transformers_backend(SMOL, adapter)
    expected = [generate_reference_answers(reference, case.prompts, case.decoding) for case in cases]
    assert expected[0] != expected[1]
    assert [complete_prompts(case.prompts, case.decoding, 9999) for case in cases] == expected
    assert run_vllm_job(complete_cases, SMOL, cases) == expected


def create_backend(base, adapter, latent_steps, runtime):
    model, decoding = LanguageModel.from_name(str(base), False), Decoding(latent_steps, frozenset())
    requirements = EngineRequirements(model.digest, 256, adapter.rank if adapter else 0, latent_steps > 0)
    return VllmBackend(VllmClient(Weights(model, adapter), runtime, requirements, EngineManager()), decoding)


def test_an_adapter_in_float32_on_a_gpu_is_refused_before_the_engine_starts(qwen, adapter):
    with pytest.raises(InputError, match="Use --dtype float16"):
        create_backend(qwen, Adapter.from_name(str(adapter)), 0, Runtime("vllm", "float32", "cuda", 256, {}, False))


@pytest.mark.parametrize(
    ("option", "value"), [("pipeline_parallel_size", 2), ("speculative_config", {"method": "ngram"})]
)
def test_options_without_latent_steps_are_refused_before_the_engine_starts(qwen, option, value):
    with pytest.raises(InputError, match=f"Latent steps do not work with {option}"):
        create_backend(qwen, None, 1, Runtime("vllm", "float32", "cpu", 256, {option: value}, False))
