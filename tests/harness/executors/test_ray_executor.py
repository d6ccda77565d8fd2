"""Ray workers give the same run as one process, even if a worker dies."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest

from sdlm.errors import InputError
from sdlm.harness import evaluate

CLUSTER_SOURCE = """
import os, sys
os.environ |= {"http_proxy": "http://", "no_proxy": "-"}  # prevents Ray's queries of cloud metadata services
import ray
print(ray.init("local", num_cpus=2, num_gpus=2, include_dashboard=False).address_info["gcs_address"], flush=True)
sys.stdin.read()
"""
CLUSTER_ENVIRONMENT = {"RAY_AUTH_MODE": "token", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # loopback only
EVAL_COMMAND = "eval --split train --policy logged:Logged --json"
CHUNK_COUNT = 6


@pytest.mark.parametrize(
    ("options", "message"),
    [({"workers": 0}, "--workers must be"), ({"ray_address": "not-an-address"}, "--ray-address needs --workers")],
)
def test_invalid_ray_options_are_rejected(small_release, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        evaluate("test", small_release, runs_dir=tmp_path, **options)


def test_only_the_chunk_of_a_killed_worker_is_run_again(run_command, read_run, drain_chunk_log, tmp_path):
    expected = read_run(run_command(f"{EVAL_COMMAND} --runs-dir expected"))
    drain_chunk_log()
    (tmp_path / "kill-1").touch()
    result = run_command(f"{EVAL_COMMAND} --workers 2", env={"MIN_PROCESS_COUNT": "3"})
    assert read_run(result) == expected and "is being replaced" in result.stderr
    start_counts = Counter(chunk.first_puzzle for chunk in drain_chunk_log())
    assert sorted(start_counts.values()) == [1] * (CHUNK_COUNT - 1) + [2]


def test_cluster_is_joined_by_address_with_one_gpu_per_worker(run_command, read_run, drain_chunk_log, tmp_path):
    """Ray is configured with two logical GPUs, and assigns their indices as it would those of real ones."""

    def get_error(command_line):
        return run_command(command_line, env=CLUSTER_ENVIRONMENT, status=2).stderr

    environment = os.environ | CLUSTER_ENVIRONMENT | {"MIN_PROCESS_COUNT": "2", "CUDA_VISIBLE_DEVICES": "0,1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER_SOURCE], env=environment, cwd="/", **pipes) as cluster:
        address_option = f"--ray-address {cluster.stdout.readline().strip()}"
        actual = read_run(run_command(f"{EVAL_COMMAND} {address_option} --workers 2", env=CLUSTER_ENVIRONMENT))
        assert {chunk.visible_gpus for chunk in drain_chunk_log()} == {"0", "1"}
        run_command("select --policy logged:Logged --limit 1")
        assert "need 3 GPUs, and Ray has 2" in get_error(f"eval --split test {address_option} --workers 3")
        assert "Could not load" in get_error(f"eval --split test --policy missing:factory {address_option} --workers 1")
        for index in range(3):
            (tmp_path / f"kill-{index}").touch()
        assert "worker failures" in get_error(f"{EVAL_COMMAND} --runs-dir failing {address_option} --workers 1")
    assert actual == read_run(run_command(f"{EVAL_COMMAND} --runs-dir expected"))
    assert "cannot be joined" in get_error(f"{EVAL_COMMAND} {address_option} --workers 2")


@pytest.mark.usefixtures("run_command")
def test_local_cluster_listens_only_on_loopback_and_exits_with_the_command(tmp_path):
    command = [sys.executable, "-m", "sdlm", *EVAL_COMMAND.split(), "--workers", "1"]
    environment = os.environ | {"MIN_PROCESS_COUNT": "2"}  # never reached, so the run blocks in its first chunk
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE) as process:
        while not any((tmp_path / "chunk-log").iterdir()) and process.poll() is None:
            time.sleep(0.1)
        children = psutil.Process(process.pid).children(recursive=True)
        connections = [connection for child in children if child.is_running() for connection in child.net_connections()]
        # Ray's agents exit only after a timeout of their own.
        children = [child for child in children if "Agent" not in "".join(child.cmdline()[:1])]
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1] and process.returncode == 130
    listening_addresses = {connection.laddr.ip for connection in connections if connection.status == "LISTEN"}
    assert listening_addresses and listening_addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert len(children) > 3
    _, remaining_children = psutil.wait_procs(children, timeout=20)
    assert all(child.status() == "zombie" for child in remaining_children)
