import json
import shutil
import subprocess

import pytest
import torch
from filelock import FileLock

from sdlm.errors import InputError
from tests.harness.training.short_runs import (
    OPTIONS_BY_KIND,
    SDLM_COMMAND,
    TWO_PROCESS_COMMAND,
    create_environment,
    format_arguments,
    run_training,
)


def test_only_the_first_of_two_concurrent_runs_with_one_name_trains(small_release, tmp_path):
    second_runs = []

    def start_second_run(*_):
        """Called while the first run builds its model."""
        if not second_runs:
            command = [*SDLM_COMMAND, *format_arguments("diffusion", small_release), "--learning-rate", "0.5"]
            second_runs.append(
                subprocess.run(command, cwd=tmp_path, env=create_environment(), capture_output=True, text=True)
            )

    with torch.nn.modules.module.register_module_parameter_registration_hook(start_second_run):
        first_run = run_training("diffusion", small_release, tmp_path, learning_rate=0.001)
    assert second_runs[0].returncode == 2 and "is locked by a running training" in second_runs[0].stderr
    assert json.loads((first_run.run_directory / "training.json").read_text())["learning_rate"] == 0.001


def test_locked_run_is_refused_in_every_process_of_a_launch(small_release, tmp_path):
    (tmp_path / "train.py").write_text(f"""
import os, pathlib
from sdlm.errors import InputError
from sdlm.harness.training import train_diffusion
try:
    train_diffusion(data={str(small_release)!r}, output_dir=".", **{OPTIONS_BY_KIND["diffusion"]})
except InputError as error:
    pathlib.Path(f"error-{{os.environ['RANK']}}").write_text(str(error))
""")
    with FileLock(tmp_path / "checkpoints/tiny-seed0/.lock"):
        subprocess.run([*TWO_PROCESS_COMMAND, "train.py"], cwd=tmp_path, env=create_environment(), timeout=300)
    assert ["is locked by a running training" in path.read_text() for path in tmp_path.glob("error-*")] == [True, True]
    assert not list(tmp_path.glob("checkpoints/tiny-seed0/[!.]*"))


def test_run_with_different_settings_is_refused(small_release, tmp_path):
    run_training("diffusion", small_release, tmp_path, max_steps=1)
    with pytest.raises(InputError, match="a run with different loops"):
        run_training("diffusion", small_release, tmp_path, max_steps=1, loops=2)


def test_copied_run_without_its_resume_state_is_not_overwritten(small_release, tmp_path):
    original = run_training("diffusion", small_release, tmp_path, max_steps=1).run_directory
    shutil.copytree(original, original.with_name("copy"), ignore=shutil.ignore_patterns(".*"))
    with pytest.raises(InputError, match=r"no \.resume\.pt"):
        run_training("diffusion", small_release, tmp_path, max_steps=1, name="copy")
