from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from sdlm.errors import InputError
from sdlm.harness import evaluate
from sdlm.harness.models.vllm_engine import EngineManager
from sdlm.harness.policies.cell import decoding
from sdlm.harness.policies.cell import policy as policy_module
from sdlm.harness.policies.cell.answers import parse_answer
from sdlm.harness.policies.loading import load_policy, resolve_spec
from tests.harness.policies.cell.backend_inputs import GRIDS
from tests.language_models import generate_reference_answer, load_reference_model


@pytest.fixture(scope="module")
def load_cell_policy(qwen, adapter):
    options = {"model": str(qwen), "adapter": str(adapter), "prompt": "default", "stage": 1, "device": "cpu"}
    return lambda **overrides: load_policy(resolve_spec(options | overrides), EngineManager()).policy


def test_answers_keep_the_order_of_their_grids_across_prefetched_blocks(load_cell_policy, qwen, adapter, monkeypatch):
    monkeypatch.setattr(policy_module, "ENCODING_BLOCK_GRIDS", 2)
    policy, grids = load_cell_policy(latent_steps=0, constrained=True), np.vstack([GRIDS[:1] + (GRIDS[:1] == 0), GRIDS])
    generate_answer = partial(generate_reference_answer, load_reference_model(qwen, adapter), decoding=policy.decoding)
    expected = [list(map(generate_answer, cells)) for cells in policy.prompter.encode_prompts(grids, 1)]
    texts = [[policy.prompter.tokenizer.decode(answer[:-1]) for answer in answers] for answers in expected]
    answers = policy.sets(grids)
    assert answers.texts == texts
    assert answers.sets[grids == 0].tolist() == [parse_answer(text) for cells in texts for text in cells]
    assert answers.tokens.tolist() == [sum(map(len, cells)) for cells in expected]


@pytest.mark.parametrize("latent_steps", [0, 2])
def test_flops_are_those_of_the_matrix_products_with_a_causal_mask(load_cell_policy, qwen, adapter, latent_steps):
    """Each position runs alone on its cache, so that torch counts no masked score."""
    policy, model = load_cell_policy(latent_steps=latent_steps), load_reference_model(qwen, adapter)
    answers, prompts = policy.sets(GRIDS[2:]), policy.prompter.encode_prompts(GRIDS[2:], 1)
    model.set_attn_implementation("eager")

    @torch.no_grad()
    def count_flops(length):
        with FlopCounterMode(display=False) as counter:
            model.base_model(torch.zeros(1, length, dtype=torch.long))
        return counter.get_total_flops()

    # A pass over n positions takes n * (per_position + n * per_key).
    per_key = (count_flops(2) - 2 * count_flops(1)) // 2
    per_position, expected, seen_prefixes = count_flops(1) - per_key, 0, set()
    for prompt, answer in zip(prompts[0], policy.complete_prompts(prompts), strict=True):
        prefixes = {tuple((prompt + answer)[:length]) for length in range(1, len(prompt) + len(answer))}
        key_counts = [len(prefix) for prefix in prefixes - seen_prefixes]
        key_counts += [len(prompt) + index + step + 1 for index in range(len(answer)) for step in range(latent_steps)]
        expected += len(key_counts) * per_position + sum(key_counts) * per_key + len(answer) * 2 * 128 * 384
        seen_prefixes |= prefixes
    assert answers.flops.tolist() == [pytest.approx(expected, rel=1e-3)]


def test_running_out_of_memory_names_the_flag_and_keeps_finished_chunks(qwen, small_release, tmp_path, monkeypatch):
    batches, complete_batch = [], decoding.complete_batch

    def complete_or_fail(model, prompts, *arguments):
        batches.append(sum(map(len, prompts)))
        if len(batches) == 3:  # after the warm-up and one chunk
            torch.empty(2**60, dtype=torch.uint8)
        return complete_batch(model, prompts, *arguments)

    monkeypatch.setattr(decoding, "complete_batch", complete_or_fail)
    options = {"split": "validation", "data": small_release, "model": qwen, "mode": "sets", "empties": 1, "limit": 6}
    options |= {"device": "cpu", "runs_dir": tmp_path}
    with pytest.raises(InputError, match=r"ran out of memory\. Lower --batch-tokens from 9000"):
        evaluate(batch_tokens=9000, **options)
    (run,) = evaluate(batch_tokens=4000, **options)
    assert batches == [1, 4, 2, 1, 2]
    assert run.answers()["batch_tokens"].to_pylist() == [9000] * 4 + [None] * 2
    (uninterrupted,) = evaluate(batch_tokens=4000, **options | {"runs_dir": tmp_path / "other"})
    assert run.answers()["texts"] == uninterrupted.answers()["texts"]
    assert run.scores["overall"]["flops"] == uninterrupted.scores["overall"]["flops"] > 0
