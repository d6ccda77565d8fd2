"""The connection to Ray, and each worker's share of the cluster. This is the only user of Ray's private names."""

import os
import socket
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

import ray
from ray._private import ray_constants

from sdlm.console import print_notice
from sdlm.interrupts import use_default_interrupt_handler

from ..api.options import Options
from ..policies.registry import may_use_gpu
from .base import ExecutorError

# By default a new Ray listens on every interface and accepts code from anyone.
LOOPBACK_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
# Without this, a dead worker's vLLM engine, which is a separate process, keeps the GPU.
CLEANUP_ENVIRONMENT = {"RAY_process_group_cleanup_enabled": "1"}
# Even with usage reports off, Ray queries three clouds' metadata services. A proxy without a host prevents that.
OFFLINE_ENVIRONMENT = {"http_proxy": "http://", "no_proxy": "-"}


@contextmanager
def connect_to_ray(address: str | None) -> Iterator[None]:
    """Use this process's Ray connection if it has one, else the cluster at `address`, else a new local cluster."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with redirect_stdout(sys.stderr), ExitStack() as stack:  # standard output is for results
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if address == "local":
                stack.enter_context(override_items(os.environ, LOOPBACK_ENVIRONMENT | CLEANUP_ENVIRONMENT))
                start_local_cluster()
            else:
                join_cluster(address)
        yield


@contextmanager
def override_items(mapping: MutableMapping[str, Any], overrides: dict[str, Any]) -> Iterator[None]:
    previous = {key: mapping[key] for key in overrides if key in mapping}
    mapping.update(overrides)
    try:
        yield
    finally:
        for key in overrides:
            mapping.pop(key, None)
        mapping.update(previous)


@use_default_interrupt_handler()
def start_local_cluster() -> None:
    proxies = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in OFFLINE_ENVIRONMENT}
    # Ray copied RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER into this constant when it was imported.
    with (
        override_items(os.environ, OFFLINE_ENVIRONMENT),
        override_items(vars(ray_constants), {"ENABLE_RAY_CLUSTER": False}),
    ):
        ray.init("local", include_dashboard=False, logging_level="error", runtime_env={"env_vars": proxies})


@use_default_interrupt_handler()
def join_cluster(address: str) -> None:
    host, _, port = address.rpartition("://")[2].rpartition(":")
    try:
        if address != "auto":  # Ray would retry a wrong address for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, logging_level="error")
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        raise ExecutorError(
            f"The Ray cluster at {address} cannot be joined: {str(error).strip().rstrip('.')}. "
            "Give its head node as HOST:PORT, or auto on one of its machines."
        ) from error


def get_actor_options(options: Options, worker_count: int) -> dict[str, Any]:
    """Return Ray's options for one worker: a CPU and, if the policy may use them and the cluster has any, GPUs."""
    totals = ray.cluster_resources()
    gpu_count = options.get("tensor_parallel", 1) if may_use_gpu(options) and totals.get("GPU") else 0
    for resource, required in (("GPU", worker_count * gpu_count), ("CPU", worker_count)):
        if required > (available := totals.get(resource, 0)):
            raise ExecutorError(
                f"{worker_count} workers need {required} {resource}s, and Ray has {available:g}. Reduce --workers."
            )
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if gpu_count > max(node.get("GPU", 0) for node in nodes):
        raise ExecutorError(f"No node of the cluster has {gpu_count} GPUs for one engine. Reduce --tensor-parallel.")
    thread_count = str(max(int(min(node["CPU"] for node in nodes)) // worker_count, 1))
    environment = {"env_vars": dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"), thread_count)}
    return {"num_cpus": 1, "num_gpus": gpu_count, "runtime_env": environment, "scheduling_strategy": "SPREAD"}


def notify_if_busy(actor_options: dict[str, Any], worker_count: int) -> None:
    available = ray.available_resources()
    if available.get("CPU", 0) < worker_count or available.get("GPU", 0) < worker_count * actor_options["num_gpus"]:
        print_notice("The Ray cluster is busy. Workers start as its resources become available.")
