import json
import subprocess
import sys
from functools import partial

import pytest
import torch

from sdlm.errors import InputError
from sdlm.harness import evaluate, open_run
from sdlm.harness.api.fields import format_flag
from sdlm.harness.policies.cell import loader
from tests.harness.policies.cell.adapter_files import CLI_ARGUMENTS, PROMPT_OPTIONS, edit_config, edit_weights
from tests.language_models import SMOL, save_adapter, save_tiny_qwen
from tests.releases import read_directory_files


@pytest.fixture
def run_evaluation(small_release, tmp_path):
    return partial(evaluate, "validation", small_release, 2, tmp_path / "runs", empties=4, backend="transformers")


def test_importing_evaluate_does_not_import_torch():
    code = "import sys; from sdlm.harness import evaluate; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_command_on_vllm_gives_the_answers_of_transformers(
    sdlm, small_release, qwen, adapter, engine_options, tmp_path
):
    options = PROMPT_OPTIONS | {"model": qwen, "dtype": "float32", "empties": 1, "limit": 1, "split": "validation"}
    if not torch.cuda.is_available():  # vLLM has no float32 LoRA on a GPU
        options["adapter"] = adapter
    (expected_run,) = evaluate(data=small_release, runs_dir=tmp_path / "runs", backend="transformers", **options)
    options |= {"data": small_release, "backend": "vllm", "engine_options": json.dumps(engine_options)}
    arguments = [f"{format_flag(name)}={value}" for name, value in options.items()]
    environment = {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"}  # vLLM's default: the command must stop the engine process
    result = sdlm("eval", *arguments, "--json", env=environment, timeout=600)
    actual_run = open_run(tmp_path / json.loads(result.stdout)["runs"][0]["path"])
    actual, expected = (run.answers().drop_columns("seconds") for run in (actual_run, expected_run))
    assert actual_run.path.name != expected_run.path.name and actual == expected
    assert actual["passes"].to_pylist() == [2 * token_count for token_count in actual["tokens"].to_pylist()]


def test_a_bare_model_has_defaults_and_constrained_answers_parse(run_evaluation, qwen):
    (unconstrained,), (constrained,) = run_evaluation(model=qwen), run_evaluation(model=qwen, constrained=True)
    assert [unconstrained.settings[name] for name in ("mode", "stage", "latent_steps", "constrained")] == [
        "fill",
        1,
        0,
        False,
    ]
    assert (unconstrained.scores["overall"]["parse_rate"], unconstrained.scores["overall"]["unparsable"]) == (0, 1)
    assert constrained.scores["overall"]["parse_rate"] == 1 and constrained.settings["constrained"]


def test_adapters_are_identified_by_content(run_evaluation, qwen, adapter, adapter_copy, monkeypatch):
    (first,) = run_evaluation(adapter=adapter_copy, **PROMPT_OPTIONS)
    with monkeypatch.context() as patched:
        patched.delattr(loader, "load_policy")
        (adapter_copy / "eval.log").write_text("does not affect the answers")
        (reused,) = run_evaluation(adapter=adapter_copy, **PROMPT_OPTIONS)
        assert reused == first
        (same,) = run_evaluation(model=qwen, adapter=adapter, **PROMPT_OPTIONS)
        assert same.path == first.path and same.name.startswith(f"{adapter.name} ")
    save_adapter(qwen, adapter_copy, seed=5)
    (changed,) = run_evaluation(adapter=adapter_copy, **PROMPT_OPTIONS)
    assert changed.path != first.path and changed.answers()["texts"] != first.answers()["texts"]


def test_an_adapter_in_a_subdirectory_of_a_hub_repository(sdlm, hub, small_release, adapter, run_evaluation, tmp_path):
    files = {f"checkpoints/run/sft/step-9/{name}": data for name, data in read_directory_files(adapter).items()}
    hub.repositories["lab/adapters"] = files | {"checkpoints/other/adapter_config.json": b"{}"}
    name = "lab/adapters/checkpoints/run/sft/step-9"
    arguments = ["--data", small_release, "--adapter", name, *CLI_ARGUMENTS, "--backend", "transformers", "--json"]
    (hub_run,) = json.loads(sdlm("eval", *arguments, env=hub.env).stdout)["runs"]
    (local_run,) = run_evaluation(adapter=adapter, dtype="float32", **PROMPT_OPTIONS)
    assert hub_run["settings"] == local_run.settings
    assert set(hub.downloads) < set(files)


CORRUPTIONS = {
    "has no adapter_model.safetensors": lambda directory: (directory / "adapter_model.safetensors").unlink(),
    "has no adapter_config.json": lambda directory: (directory / "adapter_config.json").unlink(),
    "Could not load": lambda directory: (directory / "adapter_model.safetensors").write_bytes(b"cut"),
    "match no linear layer": lambda directory: edit_config(directory, target_modules=["c_attn"]),
    "matches no module": lambda directory: edit_weights(
        directory, lambda weights: {f"a.{name}": weights[name] for name in weights}
    ),
    "is missing": lambda directory: edit_weights(directory, lambda weights: dict(sorted(weights.items())[1:])),
    "has the shape": lambda directory: edit_config(directory, r=4),
    "not a LoRA adapter": lambda directory: edit_config(directory, peft_type="IA3"),
    "init_lora_weights='pissa'": lambda directory: edit_config(directory, init_lora_weights="pissa"),
    "sets some_new_option": lambda directory: edit_config(directory, some_new_option=True),
}


@pytest.mark.parametrize("message", CORRUPTIONS)
def test_an_invalid_adapter_is_refused_before_any_scoring(run_evaluation, qwen, adapter_copy, tmp_path, message):
    CORRUPTIONS[message](adapter_copy)
    with pytest.raises(InputError, match=message):
        run_evaluation(model=qwen, adapter=adapter_copy, **PROMPT_OPTIONS)
    assert not (tmp_path / "runs").exists()


def test_an_adapter_for_another_base_of_the_same_shape_is_refused(run_evaluation, adapter, adapter_copy, tmp_path):
    with pytest.raises(InputError, match="is another model"):
        run_evaluation(model=save_tiny_qwen(tmp_path / "other", seed=1), adapter=adapter, **PROMPT_OPTIONS)
    edit_config(adapter_copy, base_model_name_or_path="HuggingFaceTB/SmolLM2-135M")
    with pytest.raises(InputError, match="is another model"):
        run_evaluation(model=SMOL, adapter=adapter_copy, **PROMPT_OPTIONS)


def test_what_only_transformers_applies_is_refused_on_vllm(run_evaluation, qwen, engine_options, tmp_path):
    for index, settings in enumerate([{"use_dora": True}, {"target_modules": ["q_proj", "lm_head"]}]):
        unusual_adapter = save_adapter(qwen, tmp_path / str(index), **settings)
        assert run_evaluation(adapter=unusual_adapter, **PROMPT_OPTIONS)[0].scores["overall"]["n"] == 2
        with pytest.raises(InputError, match="Use --backend transformers"):
            run_evaluation(adapter=unusual_adapter, backend="vllm", **PROMPT_OPTIONS)


def test_invalid_options_are_refused_before_any_scoring(run_evaluation, qwen, adapter, tmp_path):
    (tmp_path / "long.jinja").write_text("{% block user %}{{ column }}{{ ' x' * 2000 }}{% endblock %}")
    for options, message in [
        ({"adapter": adapter, "stage": 2}, "Pass --prompt and --latent-steps"),
        ({"model": qwen, "prompt": tmp_path / "long.jinja"}, "do not fit the model's context of 1,024"),
        ({"model": qwen, "prompt": "nowhere.jinja"}, "cannot be read"),
        ({"model": tmp_path / "nowhere"}, "does not exist"),
        ({"model": qwen, "tensor_parallel": 2}, "does not apply to the transformers backend"),
    ]:
        with pytest.raises(InputError, match=message):
            run_evaluation(**options)
    assert not (tmp_path / "runs").exists()
