"""Edits a saved adapter, and has the options that evaluating one without a checkpoint record requires."""

import json

from safetensors.torch import load_file, save_file

from sdlm.harness.models.adapters import WEIGHTS_FILE

PROMPT_OPTIONS = {"prompt": "default", "stage": 2, "latent_steps": 1}
CLI_ARGUMENTS = ["--prompt=default", "--stage=2", "--latent-steps=1", "--dtype=float32"]
CLI_ARGUMENTS += ["--split=validation", "--limit=2", "--empties=4"]


def edit_config(directory, **changes):
    path = directory / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(directory, transform):
    save_file(transform(load_file(directory / WEIGHTS_FILE)), directory / WEIGHTS_FILE)
