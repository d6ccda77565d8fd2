import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from sdlm.harness import open_run

PROJECT_ROOT = Path(__file__).parents[3]
# Logs each chunk that it starts. It kills its process once for each file named kill-*, and it waits until
# MIN_PROCESS_COUNT processes have started a chunk.
POLICY_SOURCE = """
import os, pathlib, signal, time
from sdlm import sudoku

class Logged:
    def boards(self, puzzles):
        if len(puzzles) < 64:  # the fingerprint's probe, or the warm-up
            return puzzles
        first_puzzle = "".join(map(str, puzzles[0]))
        pathlib.Path("chunk-log", f"{first_puzzle}-{os.getpid()}-{os.environ.get('CUDA_VISIBLE_DEVICES')}").touch()
        for kill_request in pathlib.Path().glob("kill-*"):
            try:
                kill_request.unlink()
            except FileNotFoundError:
                continue
            os.kill(os.getpid(), signal.SIGKILL)
        min_process_count = int(os.environ.get("MIN_PROCESS_COUNT", 0))
        while len({name.split("-")[1] for name in os.listdir("chunk-log")}) < min_process_count:
            time.sleep(0.05)
        return sudoku.solve(puzzles) * (puzzles.sum(axis=1, keepdims=True) % 2).astype("uint8")
"""
# Every Python process of the cluster imports this. It blocks and logs any connection that would leave the machine.
NETWORK_GUARD_SOURCE = """
import os, sys

def block_external_connections(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else None
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host not in (None, "", "localhost", "127.0.0.1", "::1"):
        with open(os.environ["BLOCKED_HOSTS_LOG"], "a") as log:
            print(host, file=log)
        raise OSError(f"tests may connect only to loopback addresses, not to {host}")

sys.addaudithook(block_external_connections)
"""


class StartedChunk(NamedTuple):
    first_puzzle: str
    process_id: str
    visible_gpus: str


@pytest.fixture
def run_command(sdlm, small_release, tmp_path, monkeypatch):
    """Run a command line in a directory with `release` and the module `logged`, with external connections blocked."""
    (tmp_path / "logged.py").write_text(POLICY_SOURCE)
    (tmp_path / "chunk-log").mkdir()
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(NETWORK_GUARD_SOURCE)
    (tmp_path / "release").symlink_to(small_release)
    python_path = os.pathsep.join(map(str, (PROJECT_ROOT, tmp_path / "site")))
    blocked_hosts_log = tmp_path / "blocked-hosts"
    monkeypatch.setenv("PYTHONPATH", python_path)
    monkeypatch.setenv("BLOCKED_HOSTS_LOG", str(blocked_hosts_log))
    monkeypatch.setenv("RAY_AUTH_TOKEN", "for-this-test")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    yield lambda command_line, env=None, **keywords: sdlm(
        *command_line.split(), env={"PYTHONPATH": python_path} | (env or {}), **keywords
    )
    assert not blocked_hosts_log.exists(), blocked_hosts_log.read_text()


@pytest.fixture
def read_run(tmp_path):
    """Return the directory name and the answers of the one run that a finished command printed as JSON."""

    def read_name_and_answers(result):
        (run,) = json.loads(result.stdout)["runs"]
        return Path(run["path"]).name, open_run(tmp_path / run["path"]).answers().drop_columns("seconds")

    return read_name_and_answers


@pytest.fixture
def drain_chunk_log(tmp_path):
    """Return the chunks that were started since the previous call."""

    def drain_log():
        paths = list((tmp_path / "chunk-log").iterdir())
        for path in paths:
            path.unlink()
        return [StartedChunk(*path.name.split("-")) for path in paths]

    return drain_log
