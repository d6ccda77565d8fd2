"""A selector that sdlm did not train gets the published input format. One that it trained keeps its recorded format."""

import json

import numpy as np
import torch

from sdlm.harness import open_run
from sdlm.harness.api.spec import RUNTIME_SETTINGS
from sdlm.harness.models.checkpoints import CheckpointRecord, write_checkpoint_record
from sdlm.harness.models.files import hash_model_files
from tests.harness.policies.selector.checkpoints import TINY_CONFIG, PublishedSelector, create_tokenizer
from tests.harness.policies.selector.loading import load_selector, resolve_selector
from tests.harness.sat.reference import create_state, generate_3sat
from tests.releases import read_directory_files

STATE = create_state(generate_3sat(0, 12, 30))
TEXT = STATE.to_formula().format_dimacs()


def get_tokens_and_settings(directory, state):
    """Return the tokens that the selector in `directory` receives for `state`, and its model settings."""
    spec = resolve_selector(model=directory, backend="transformers")
    (tokenized,) = load_selector(model=directory, backend="transformers").state_tokenizer.tokenize_states([state])
    settings = {
        name: value
        for name, value in spec.settings.items()
        if name not in (*RUNTIME_SETTINGS, "policy", "depth", "budget")
    }
    return create_tokenizer().convert_ids_to_tokens(tokenized.token_ids), settings


def test_the_input_ends_with_a_newline_and_has_at_most_8192_tokens(tmp_path):
    PublishedSelector(config=TINY_CONFIG | {"max_position_embeddings": 40960}).save_checkpoint(tmp_path)
    tokens, settings = get_tokens_and_settings(tmp_path, STATE)
    assert "".join(tokens) == TEXT + "\n"
    assert (settings["max_length"], settings["final_newline"]) == (8192, True)
    tokens, _ = get_tokens_and_settings(tmp_path, create_state(generate_3sat(0, 99, 1500)))
    assert 8192 - 12 < len(tokens) <= 8192 and tokens[-3:] == [" ", "0", "\n"]


def test_a_selector_that_sdlm_trained_keeps_its_input_and_settings(tmp_path):
    write_checkpoint_record(
        PublishedSelector().save_checkpoint(tmp_path),
        CheckpointRecord("selector", {"max_length": 999}, {}),
        np.zeros((0, 32), np.uint8),
    )
    tokens, settings = get_tokens_and_settings(tmp_path, STATE)
    assert "".join(tokens) == TEXT
    assert settings == {"model": hash_model_files(tmp_path), "max_length": 999, "keep_numbers": False}


def test_sharded_pickles_load(tmp_path):
    model = PublishedSelector()
    (model.save_checkpoint(tmp_path) / "pytorch_model.bin").unlink()
    for index in (0, 1):
        torch.save(
            dict([*model.state_dict().items()][index::2]), tmp_path / f"pytorch_model-0000{index + 1}-of-00002.bin"
        )
    (result,) = load_selector(model=tmp_path, backend="transformers", dtype="float32")([STATE])
    np.testing.assert_allclose(result.scores, model(TEXT + "\n", create_tokenizer())[1:13], atol=1e-4)


def test_a_repository_with_only_weights_uses_the_backbones_files(sdlm, hub, tmp_path):
    model = PublishedSelector()
    files = read_directory_files(model.save_checkpoint(tmp_path / "files"))
    hub.repositories["lab/selector"] = {"pytorch_model.bin": files.pop("pytorch_model.bin")}
    hub.repositories["Qwen/Qwen3-0.6B"] = files | {"model.safetensors": b"not needed"}
    (tmp_path / "formula.cnf").write_text(TEXT)

    def run_eval_command():
        options = ["--policy", "selector", "--model", "lab/selector", "--backend", "transformers", "--dtype", "float32"]
        process = sdlm("eval", "--data", "formula.cnf", *options, "--depth", 0, "--budget", 1, "--json", env=hub.env)
        return open_run(tmp_path / json.loads(process.stdout)["runs"][0]["path"])

    run = run_eval_command()
    expected = STATE.variables[model(TEXT + "\n", create_tokenizer())[1:13].topk(5).indices]
    assert run.answers()["top"].to_pylist() == [expected.tolist()]
    assert "model.safetensors" not in hub.downloads

    config = json.loads(files["config.json"]) | {"rms_norm_eps": 0.1}
    hub.repositories["Qwen/Qwen3-0.6B"]["config.json"] = json.dumps(config).encode()
    new_settings = run_eval_command().settings
    assert {name for name in new_settings if new_settings[name] != run.settings[name]} == {"config"}
