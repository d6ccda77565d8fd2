"""Uploads through the real client, against the loopback server."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.training.short_runs import format_arguments
from tests.hub_server import Fault, Handler
from tests.releases import format_flags

REPOSITORY = "lab/runs"
FILES = {
    "training.json": b"{}",
    "results.md": b"scores",
    "logs/events": b"step 1",
    "sft/step-000001/model.safetensors": b"weights",
}


@pytest.fixture(autouse=True)
def client_environment(hub, monkeypatch):
    """For subprocesses: the client reads its endpoint when it is imported."""
    for name, value in (hub.env | {"HF_TOKEN": hub.token}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def run_directory(tmp_path):
    for name, content in FILES.items():
        (tmp_path / "my-run" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "my-run" / name).write_bytes(content)
    return tmp_path / "my-run"


def test_upload_succeeds_despite_a_concurrent_commit_and_a_growing_log(sdlm, hub, run_directory, monkeypatch):
    handle_preupload = Handler.handle_preupload

    def change_files_during_upload(handler, *request):
        hub.repositories[REPOSITORY]["checkpoints/other/results.md"] = b"other scores"
        (run_directory / "logs/events").write_bytes(b"step 1, step 2")
        return handle_preupload(handler, *request)

    monkeypatch.setattr(Handler, "handle_preupload", change_files_during_upload)
    result = sdlm("train", "upload", ".", "--push-to", REPOSITORY, cwd=run_directory)
    assert result.stderr == f"Uploaded checkpoints/my-run to {REPOSITORY}.\n"
    uploaded_files = {
        name: content for name, content in hub.repositories[REPOSITORY].items() if name != ".gitattributes"
    }
    assert uploaded_files.pop("checkpoints/other/results.md") == b"other scores"
    assert uploaded_files == {f"checkpoints/my-run/{name}": content for name, content in FILES.items()}


@pytest.mark.parametrize("is_applied", [False, True])
def test_retried_upload_makes_one_commit(sdlm, hub, run_directory, is_applied):
    hub.faults = [Fault("/repos/create", 503, 1, is_applied), Fault("/commit/", 429, 1, is_applied)]
    sdlm("train", "upload", run_directory, "--push-to", REPOSITORY)
    assert (hub.commit_count, hub.private) == (1, {REPOSITORY})
    assert hub.repositories[REPOSITORY]["checkpoints/my-run/results.md"] == b"scores"


def test_upload_updates_its_own_run_and_does_not_overwrite_a_different_one(sdlm, hub, run_directory):
    sdlm("train", "upload", run_directory, "--push-to", REPOSITORY)
    (run_directory / "results.md").write_bytes(b"later scores")
    sdlm("train", "upload", run_directory, "--push-to", REPOSITORY)

    (run_directory / "training.json").write_bytes(b'{"kind": "diffusion"}')
    (run_directory / "results.md").write_bytes(b"other scores")
    result = sdlm("train", "upload", run_directory, "--push-to", REPOSITORY, status=2)
    assert "a different run at checkpoints/my-run" in result.stderr
    assert hub.repositories[REPOSITORY]["checkpoints/my-run/results.md"] == b"later scores"


def test_invalid_arguments_are_refused_before_any_request(sdlm, hub, run_directory):
    assert "has no training.json" in sdlm("train", "upload", ".", "--push-to", REPOSITORY, status=2).stderr
    assert "owner/name" in sdlm("train", "upload", run_directory, "--push-to", "runs", status=2).stderr
    assert hub.requests == []


def test_failed_periodic_upload_is_a_notice_and_the_next_one_succeeds(hub, run_directory):
    hub.faults = [Fault("/commit/", 403, 1)]
    code = f"""
import pathlib, sys
from sdlm.harness.training.uploads import upload_periodically
with upload_periodically(pathlib.Path(sys.argv[1]), {REPOSITORY!r}, interval=0.01):
    sys.stdin.read()
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    command = [sys.executable, "-c", code, run_directory]
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        first_line, second_line = process.stderr.readline(), process.stderr.readline()
        process.communicate()
    assert "Training continues" in first_line and second_line.startswith("Uploaded")
    assert (process.returncode, hub.commit_count) == (0, 1)


def test_failed_final_upload_is_an_error_with_the_command_that_repeats_it(sdlm, hub, small_release, tmp_path):
    hub.faults = [Fault("/commit/", 503)]
    options = {"max_steps": 1, "updates": 1, "loops": 1, "batch_size": 2, "validation_rows": 2, "push_to": REPOSITORY}
    result = sdlm(
        "train", "diffusion", "--data", small_release, "--output-dir", "my runs", *format_flags(options), status=2
    )
    message, _, command = result.stderr.splitlines()[-1].partition("To repeat the upload, run: ")
    [weights_path] = tmp_path.glob("my runs/checkpoints/tiny-seed0/*/*/model.safetensors")
    assert "the Hub returned status 503" in message and f"{weights_path.parent.relative_to(tmp_path)}." in message

    hub.faults = []
    program, *arguments = shlex.split(command)
    assert program == "sdlm"
    sdlm(*arguments, cwd=tmp_path.parent)
    uploaded_files = hub.repositories[REPOSITORY]
    assert uploaded_files[weights_path.relative_to(tmp_path / "my runs").as_posix()] == weights_path.read_bytes()
    assert not any("/." in name for name in uploaded_files)


def test_repeating_a_finished_run_uploads_it_without_the_resume_state(sdlm, hub, small_release):
    arguments = [*format_arguments("diffusion", small_release), "--push-to", REPOSITORY]
    assert "Could not upload" in sdlm(*arguments, env={"HF_TOKEN": "invalid"}, status=2).stderr
    assert "Resuming from step 8" in sdlm(*arguments).stderr
    names = {name.removeprefix("checkpoints/tiny-seed0/") for name in hub.repositories[REPOSITORY]}
    assert {"results.md", "log.jsonl", "diffusion/step-000008/model.safetensors"} < names
    assert not any("resume" in name for name in names)
