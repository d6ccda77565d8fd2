import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch

from sdlm.harness.models.vllm_engine import EngineManager
from sdlm.harness.policies.loading import load_policy
from sdlm.harness.policies.selector.backends import batch_by_length
from sdlm.harness.policies.selector.checkpoint import read_checkpoint
from sdlm.harness.policies.selector.network import SelectorNetwork
from sdlm.harness.policies.selector.source import SelectorSource
from tests.harness.policies.selector.checkpoints import TINY_CONFIG, PublishedSelector, create_tokenizer
from tests.harness.policies.selector.loading import resolve_selector
from tests.harness.sat.reference import create_state, generate_3sat

STATES = [create_state(generate_3sat(clause_count, 12, clause_count)) for clause_count in (30, 4, 31, 60, 29)]


@pytest.fixture(scope="module")
def vllm_process(engine_options):
    """One subprocess for all vLLM tests: importing vLLM is slow, and the test worker patches torch."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield process


def compute_scores(directory, **options):
    with closing(EngineManager()) as engines:
        selector = load_policy(resolve_selector(model=directory, **options), engines).policy
        return np.concatenate([result.scores for result in selector(STATES)])


def compute_reference_scores(model):
    tokenizer = create_tokenizer()
    logits = [model(state.to_formula().format_dimacs() + "\n", tokenizer) for state in STATES]
    return np.concatenate([row[1 : len(state.variables) + 1] for row, state in zip(logits, STATES, strict=True)])


def copy_to_float32(model):
    """Return `model` in float32, without the rounding that `to` also applied to the rotary frequencies."""
    copy = PublishedSelector()
    copy.load_state_dict(model.state_dict())
    return copy


@pytest.mark.parametrize("padding_side", ["left", "right"])
@pytest.mark.parametrize("stored_dtype", [torch.float32, torch.bfloat16])
def test_transformers_matches_the_reference_logits(tmp_path, padding_side, stored_dtype):
    model = PublishedSelector().to(stored_dtype)
    actual = compute_scores(model.save_checkpoint(tmp_path, padding_side), backend="transformers", dtype="float32")
    np.testing.assert_allclose(actual, compute_reference_scores(copy_to_float32(model)), atol=1e-4)


@pytest.mark.parametrize(
    ("padding_side", "stored_dtype", "dtype", "tolerance"),
    [
        ("right", torch.float32, "float32", 1e-4),
        ("left", torch.bfloat16, "float32", 1e-4),
        ("left", torch.bfloat16, "bfloat16", 0.15),
    ],
)
def test_vllm_matches_the_reference_logits(
    tmp_path, vllm_process, engine_options, padding_side, stored_dtype, dtype, tolerance
):
    model = PublishedSelector().to(stored_dtype)
    model.save_checkpoint(tmp_path, padding_side)
    options = {"dtype": dtype, "batch_tokens": 256, "engine_options": engine_options}  # longer states are chunked
    actual = vllm_process.submit(compute_scores, tmp_path, backend="vllm", **options).result()
    np.testing.assert_allclose(actual, compute_reference_scores(copy_to_float32(model)), atol=tolerance)


def test_transformers_in_bfloat16_is_close_to_the_reference_logits(tmp_path):
    model = PublishedSelector()
    actual = compute_scores(model.save_checkpoint(tmp_path), backend="transformers", dtype="bfloat16")
    np.testing.assert_allclose(actual, compute_reference_scores(model), atol=0.15)


def test_a_checkpoint_of_another_shape_keeps_its_logits_when_sdlm_saves_it(tmp_path):
    model = PublishedSelector(class_count=20, config=TINY_CONFIG | {"hidden_size": 32, "num_hidden_layers": 1})
    checkpoint = read_checkpoint(SelectorSource.from_name(str(model.save_checkpoint(tmp_path / "published"))))
    SelectorNetwork.from_checkpoint(checkpoint, "float32").save_checkpoint(tmp_path / "saved", checkpoint.tokenizer)
    assert not list((tmp_path / "saved").glob("*.bin"))
    actual = compute_scores(tmp_path / "saved", backend="transformers", dtype="float32")
    np.testing.assert_allclose(actual, compute_reference_scores(model), atol=1e-4)


def test_batches_contain_each_row_once_within_the_token_limit():
    lengths = [random.Random(seed).randint(1, 300) for seed in range(200)]
    batches = list(batch_by_length(lengths, 250))
    assert sorted(row for batch in batches for row in batch) == list(range(200))
    assert all(len(batch) == 1 or len(batch) * max(lengths[row] for row in batch) <= 250 for batch in batches)
    assert len(batches) < 200
