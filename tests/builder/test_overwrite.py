import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sdlm import atomic
from sdlm.builder import build, generate, pipeline
from sdlm.errors import InputError
from tests.releases import read_directory_files

# Forks a build for each of its file operations, and kills it just before that one.
KILL_AT_EVERY_STEP = """
import os, shutil, signal, sys
from pathlib import Path
from sdlm.builder import build
from tests.releases import read_directory_files

source, work_directory = map(Path, sys.argv[1:])
old = read_directory_files(work_directory / "release")
new = read_directory_files(build(1, source, work_directory / "new", "small").path)
outcomes, step = [], 0
while "finished" not in outcomes:
    step += 1 + step // 12
    if not os.fork():
        remaining_steps = [step]
        def count_step(event, arguments):
            is_file_event = event.startswith(("os.", "shutil.", "ctypes.dlsym", "open"))
            if is_file_event and str(work_directory) in str(arguments):
                remaining_steps[0] -= 1
            if not remaining_steps[0]:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(count_step)
        build(1, source, work_directory / "release", "small")
        os._exit(0)
    exit_status, actual = os.wait()[1], read_directory_files(work_directory / "release")
    assert actual in (old, new), step
    outcomes.append("finished" if not exit_status else "old" if actual == old else "new")
print(*outcomes)
"""


@pytest.fixture
def existing_release(small_release, tmp_path):
    return shutil.copytree(small_release, tmp_path / "release")


def test_build_killed_at_any_step_leaves_a_complete_release(small_source, existing_release, tmp_path):
    command = [sys.executable, "-c", KILL_AT_EVERY_STEP, small_source, tmp_path]
    outcomes = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True, timeout=300).split()
    assert outcomes.count("old") > 20
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "release"]


@pytest.mark.parametrize("max_file_size", [1_000, 200_000])
def test_write_failure_keeps_the_existing_release(
    sdlm, small_source, small_release, existing_release, tmp_path, max_file_size
):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))

    result = sdlm(
        "build", "--seed", 1, "--source-dir", small_source, "--protocol", "small", status=2, preexec_fn=limit_file_size
    )
    assert "File too large" in result.stderr
    assert read_directory_files(existing_release) == read_directory_files(small_release)
    assert list(tmp_path.iterdir()) == [existing_release]


@pytest.mark.parametrize("name", ["notes.txt", "data/mine.parquet", ".git/HEAD", "README.md"])
def test_user_file_in_a_release_is_kept(small_source, existing_release, name):
    (existing_release / name).parent.mkdir(exist_ok=True)
    (existing_release / name).write_text("user data")
    before = read_directory_files(existing_release)
    with pytest.raises(InputError, match=f"contains {name}"):
        build(1, small_source, existing_release, "small")
    assert read_directory_files(existing_release) == before


def test_file_added_during_the_build_is_kept(small_source, existing_release, monkeypatch):
    select_rows = pipeline.select_rows

    def add_file_and_select_rows(*arguments):
        (existing_release / "late").touch()
        return select_rows(*arguments)

    monkeypatch.setattr(pipeline, "select_rows", add_file_and_select_rows)
    with pytest.raises(InputError, match="contains late"):
        build(1, small_source, existing_release, "small")
    assert (existing_release / "late").exists()


def test_directory_that_is_not_a_release_is_not_replaced(small_source, tmp_path, monkeypatch):
    (tmp_path / "thesis.tex").write_text("user data")
    for command in (lambda: build(0, small_source, tmp_path, "small"), lambda: generate(tmp_path, 0, "small")):
        with pytest.raises(InputError, match=r"thesis\.tex|not empty"):
            command()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="working directory"):
        build(0, small_source, ".", "small")
    assert read_directory_files(tmp_path) == {"thesis.tex": b"user data"}


@pytest.mark.parametrize("can_exchange", [True, False])
def test_release_can_be_rebuilt_in_place_from_its_raw_files(existing_release, tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(atomic, "exchange_directories", lambda *_: False)
    assert build(1, existing_release / "raw", existing_release, "small").manifest["seed"] == 1
    assert b'"seed": 1' in read_directory_files(existing_release)["metadata/manifest.json"]
    assert list(tmp_path.iterdir()) == [existing_release]
