import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from sdlm.harness import training
from tests.stored.fixture_files import ARGUMENTS, read_files


def read_weights(checkpoint_directory):
    (path,) = checkpoint_directory.glob("*.safetensors")
    return load_file(path)


def compute_distance(weights, other_weights):
    assert weights.keys() == other_weights.keys()
    return float(torch.cat([(weights[key] - other_weights[key]).flatten() for key in weights]).norm())


def read_log(run_directory):
    return [json.loads(line) for line in (run_directory / "log.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("name", ARGUMENTS["train"])
def test_stopped_training_resumes_to_the_weights_of_an_uninterrupted_run(name):
    run_directory = Path("stopped/checkpoints", name)
    (stored_checkpoint,) = run_directory.glob("*/step-*")
    stored_files, stored_inode = read_files(stored_checkpoint), stored_checkpoint.stat().st_ino
    stored_log = read_log(run_directory)

    arguments = ARGUMENTS["train"][name]
    getattr(training, arguments["function"])(name=name, output_dir="stopped", **arguments["options"])

    log = read_log(run_directory)
    assert [entry["step"] for entry in log] == [0, 3, 6]
    assert log[1]["loss"] == stored_log[1]["loss"]
    # Training again from step 0 would replace the directory, possibly with equal bytes.
    assert (read_files(stored_checkpoint), stored_checkpoint.stat().st_ino) == (stored_files, stored_inode)

    # The tolerance is relative to the update of steps 4 to 6. It allows for rounding differences between CPUs, but not
    # for an optimizer state that is lost or assigned to other parameters.
    expected = read_weights(Path("checkpoints", name))
    resumed = read_weights(stored_checkpoint.with_name("step-000006"))
    assert compute_distance(resumed, expected) < 0.05 * compute_distance(read_weights(stored_checkpoint), expected)
