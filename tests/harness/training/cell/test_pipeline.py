import json
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from sdlm.builder import build, generate
from sdlm.errors import InputError
from sdlm.harness import evaluate, select
from sdlm.harness.models.checkpoints import read_trained_on
from sdlm.harness.training import train_cell
from sdlm.harness.training.cell import trainer
from tests.harness.training.vllm_evaluation import evaluate_on_vllm
from tests.language_models import SMOL, load_reference_model
from tests.releases import read_release_rows

OPTIONS = {"width": 32, "batch_size": 2, "empties": 5, "validation_rows": 4, "checkpoint_every": 2, "max_steps": 4}
ONE_STEP_OPTIONS = OPTIONS | {"max_steps": 1, "last_stage": 1, "grpo_steps": 0}
SHORT_PROMPT = "{% block system %}Stage {{ stage }}{% endblock %}{% block user %}r{{ row }}c{{ column }}{% endblock %}"
PHASES = [f"stage{stage}_{method}" for stage in "123" for method in ("sft", "grpo")]


@pytest.fixture
def train_tiny(small_release, tmp_path):
    return partial(train_cell, "tiny", small_release, output_dir=tmp_path / "trained")


@pytest.fixture(scope="module")
def result(small_release, tmp_path_factory):
    return train_cell("tiny", small_release, output_dir=tmp_path_factory.mktemp("trained"), **OPTIONS)


def test_every_phase_is_scored_on_every_stage_like_eval(result, small_release, tmp_path):
    lines = (result.run_directory / "results.md").read_text().splitlines()
    assert [line.split()[1] for line in lines[2:]] == ["start", *PHASES] and lines[0].count("exact sets") == 3
    last_entry = result.history[-1]
    checkpoint = result.run_directory / last_entry.checkpoint
    (run,) = evaluate("validation", small_release, 4, tmp_path, model=checkpoint, mode="sets", empties=5, device="cpu")
    assert (run.settings["stage"], run.settings["latent_steps"], run.record.training["empties"]) == (3, 3, 5)
    assert run.scores["overall"]["exact_set"] == last_entry.scores["stage 3 exact sets"].value


def test_non_finite_loss_stops_training_and_names_the_last_checkpoint(train_tiny, tmp_path, monkeypatch):
    factors, compute_loss = iter([1, 1, 1, torch.nan]), trainer.compute_sft_loss
    monkeypatch.setattr(trainer, "compute_sft_loss", lambda *batch: compute_loss(*batch) * next(factors))
    with pytest.raises(InputError, match=r"step 4 of stage1_sft.*stage1_sft/step-000002"):
        train_tiny(**OPTIONS)
    (weights_path,) = tmp_path.rglob("model.safetensors")
    assert all(weight.isfinite().all() for weight in load_file(weights_path).values())


def test_grpo_raises_the_reward_of_a_partly_trained_policy(train_tiny):
    options = {"width": 32, "empties": 2, "last_stage": 1, "validation_rows": 4, "batch_size": 16}
    checkpoint = train_tiny(name="sft", sft_steps=40, grpo_steps=0, learning_rate=5e-3, **options).checkpoint
    options |= {"model": checkpoint, "first_phase": "grpo", "grpo_steps": 20}
    baseline_reward, trained_reward = (
        train_tiny(name=f"grpo-{rate}", grpo_learning_rate=rate, **options).history[-1].reward for rate in (0, 2e-3)
    )
    assert -3.5 < baseline_reward < trained_reward - 0.25


def test_eval_and_validation_exclude_solutions_seen_in_training(result, small_source, small_release, tmp_path):
    other_release = build(1, small_source, tmp_path / "other", "small").path
    training_ids = {row["solution_class_id"] for row in read_release_rows(small_release, "train")}
    seen_count = sum(row["solution_class_id"] in training_ids for row in read_release_rows(other_release, "validation"))
    (run,) = evaluate("validation", other_release, None, tmp_path, model=result.checkpoint, mode="sets", empties=1)
    assert run.record.exclusions == {"seen_in_training": seen_count}
    assert 0 < run.scores["overall"]["n"] == 192 - seen_count

    options = ONE_STEP_OPTIONS | {"model": result.checkpoint, "empties": 1, "validation_rows": 192}
    continued = train_cell("tiny", other_release, output_dir=tmp_path, **options)
    initial_score = continued.history[0].scores["stage 3 exact sets"]
    assert (initial_score.row_count, initial_score.value) == (192 - seen_count, run.scores["overall"]["exact_set"])


def test_run_inherits_the_training_rows_of_its_initial_checkpoint(result, tmp_path):
    disjoint_release = build(0, generate(tmp_path / "source", 1, "small"), tmp_path / "release", "small").path
    options = OPTIONS | {"model": result.checkpoint, "first_stage": 3, "first_phase": "grpo"}
    continued = train_cell("tiny", disjoint_release, output_dir=tmp_path, **options)
    assert [entry.phase for entry in continued.history] == ["start", "stage3_grpo", "stage3_grpo"]
    assert len(read_trained_on(continued.checkpoint)) == 2 * 1536


def train_lora(model, release, directory, learning_rate):
    """Train for one step. Return the checkpoint, and the options of an evaluation on one cell."""
    (directory / "prompt.jinja").write_text(SHORT_PROMPT)
    options = ONE_STEP_OPTIONS | {"batch_size": 1, "empties": 1, "validation_rows": 1, "learning_rate": learning_rate}
    options |= {"model": model, "prompt": directory / "prompt.jinja"}
    checkpoint = train_cell(data=release, output_dir=directory / "lora", **options).checkpoint
    return checkpoint, {"data": release, "limit": 1, "runs_dir": directory / "runs", "empties": 1, "dtype": "float32"}


def test_lora_on_a_hub_model_loads_in_peft_and_in_select(small_release, tmp_path):
    checkpoint, options = train_lora(SMOL, small_release, tmp_path, learning_rate=3e-3)
    parameters = load_reference_model(SMOL, checkpoint).named_parameters()
    assert any(weight.any() for name, weight in parameters if "lora_B" in name)
    assert json.loads((checkpoint / "adapter_config.json").read_text())["base_model_name_or_path"] == SMOL
    (run,) = select(model=tmp_path / "lora", backend="transformers", **options).runs
    assert run.record.options["model"] == str(checkpoint)


def test_trained_lora_changes_the_answers_equally_on_both_backends(qwen, small_release, run_vllm_job, tmp_path):
    checkpoint, options = train_lora(qwen, small_release, tmp_path, learning_rate=0.05)
    options |= {"split": "validation", "prompt": tmp_path / "prompt.jinja", "latent_steps": 1}
    base_texts, expected = (
        evaluate(model=model, backend="transformers", **options)[0].answers()["texts"] for model in (qwen, checkpoint)
    )
    assert run_vllm_job(evaluate_on_vllm, options | {"model": checkpoint}, "texts") == expected != base_texts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": "data/test.parquet"}, "could be a test split"),
        ({"data": "missing/release/directory"}, "Run `sdlm build`"),
        ({"preset": "huge"}, "one of bt_rr03_adapt"),
        ({"remember_rate": 2}, "--remember-rate must be a number from 0 to 1"),
        ({"rnak": 2}, "'rnak' is not a setting"),
        ({"first_stage": 3, "last_stage": 2}, "no phase"),
    ],
)
def test_invalid_options_are_refused_before_any_output(small_release, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train_cell(output_dir=tmp_path / "trained", **options | {"data": small_release / options.get("data", "")})
    assert not (tmp_path / "trained").exists()


def test_pretrained_model_gets_a_lora_under_any_preset(train_tiny, qwen):
    checkpoint = train_tiny(model=qwen, **ONE_STEP_OPTIONS).checkpoint
    assert json.loads((checkpoint / "adapter_config.json").read_text())["r"] == 32


def test_distribution_labels_follow_the_training_ratings(small_source, small_release, tmp_path):
    (tmp_path / "easy.toml").write_text("buckets.r0 = [0, 1]\nsplits.train.r0 = 9\nsplits.validation.r0 = 4")
    easy_release = build(0, small_source, tmp_path / "easy", tmp_path / "easy.toml").path
    checkpoint = train_cell("tiny", easy_release, output_dir=tmp_path, **ONE_STEP_OPTIONS).checkpoint
    (run,) = evaluate("test", small_release, 4, tmp_path, model=checkpoint, mode="sets")
    buckets_by_distribution = {name: list(buckets) for name, buckets in run.scores["outline"].items()}
    assert buckets_by_distribution == {"in": ["original", "r0"], "out": ["r1_4", "r5_19"]}
