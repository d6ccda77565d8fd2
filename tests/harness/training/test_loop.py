"""The guarantees of the training loop, for every kind of model."""

import json
import signal
import subprocess
import time

import pytest
import torch
from safetensors.torch import load_file
from tensorboardX.proto.event_pb2 import Event

from sdlm.harness.training.history import serialize_history
from tests.harness.training.short_runs import (
    OPTIONS_BY_KIND,
    SDLM_COMMAND,
    TWO_PROCESS_COMMAND,
    create_environment,
    format_arguments,
    run_training,
)


def read_scalars(log_directory, tag):
    """Return the values of `tag` by step. A record is an 8-byte length, a 4-byte CRC, an Event, and a 4-byte CRC."""
    values = {}
    for path in log_directory.glob("events*"):
        with path.open("rb") as file:
            while header := file.read(12):
                event = Event.FromString(file.read(int.from_bytes(header[:8], "little") + 4)[:-4])
                values.update((event.step, value.simple_value) for value in event.summary.value if value.tag == tag)
    return values


def read_weights(run_directory, entry):
    return load_file(run_directory / entry.checkpoint / "model.safetensors")


@pytest.mark.parametrize("kind", OPTIONS_BY_KIND)
def test_killed_run_resumes_to_the_weights_of_an_uninterrupted_run(small_release, tmp_path, capsys, kind):
    expected = run_training(kind, small_release, tmp_path, name="uninterrupted")
    run_directory, last_entry = tmp_path / "checkpoints/tiny-seed0", expected.history[-1]
    command = [*SDLM_COMMAND, *format_arguments(kind, small_release)]
    with subprocess.Popen(command, cwd=tmp_path, env=create_environment()) as process:
        while process.poll() is None and not (run_directory / expected.history[-3].checkpoint).exists():
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not (run_directory / last_entry.checkpoint).exists()

    resumed = run_training(kind, small_release, tmp_path)
    assert "Resuming from" in capsys.readouterr().err and resumed.history == expected.history
    expected_weights = read_weights(expected.run_directory, last_entry)
    torch.testing.assert_close(read_weights(run_directory, last_entry), expected_weights, rtol=0, atol=0)


@pytest.mark.parametrize("kind", OPTIONS_BY_KIND)
def test_two_processes_train_like_one_with_twice_the_accumulation(small_release, tmp_path, kind):
    command = [*TWO_PROCESS_COMMAND, "-m", "sdlm", *format_arguments(kind, small_release)]
    output = json.loads(subprocess.check_output(command, cwd=tmp_path, env=create_environment(), timeout=300))
    history, run_directory = output["history"], tmp_path / output["run"]
    assert history == list(map(json.loads, (run_directory / "log.jsonl").read_text().splitlines()))
    assert (tmp_path / output["checkpoint"] / "sdlm.json").is_file()

    expected = run_training(kind, small_release, tmp_path, name="one-process", accumulation=2)
    assert [entry.get("checkpoint", "") for entry in history] == [entry.checkpoint for entry in expected.history]
    first_entry = expected.history[1]
    assert history[1]["loss"] == pytest.approx(first_entry.loss, rel=1e-3)
    expected_weights = read_weights(expected.run_directory, first_entry)
    torch.testing.assert_close(read_weights(run_directory, first_entry), expected_weights, rtol=0, atol=2e-3)


def test_resume_state_has_the_history_as_plain_values(small_release, tmp_path):
    result = run_training("diffusion", small_release, tmp_path, max_steps=1)
    state = torch.load(result.run_directory / ".resume.pt", weights_only=True)
    assert list(state) == ["weights", "optimizer", "history"] and state["history"] == serialize_history(result.history)
    assert [list(entry) for entry in state["history"]] == [
        ["phase", "step", "scores"],
        ["phase", "step", "loss", "scores", "checkpoint"],
    ]
    assert list(state["history"][0]["scores"]["solved"]) == ["value", "interval", "n"]


def test_tracker_receives_the_loss_and_the_scores_of_each_step(small_release, tmp_path):
    result = run_training("diffusion", small_release, tmp_path, log_with="tensorboard", updates=1, checkpoint_every=1)
    losses, accuracies = (read_scalars(result.run_directory / "logs", tag) for tag in ("loss", "cell_accuracy"))
    entries = result.history[1:]
    assert list(losses) == list(range(1, 9))
    assert losses == pytest.approx({entry.step: entry.loss for entry in entries})
    assert accuracies == pytest.approx({entry.step: entry.scores["cell_accuracy"].value for entry in entries})
