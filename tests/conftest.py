import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

from sdlm.builder import build, generate
from tests.hub_server import serve_hub

settings.register_profile("sdlm", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("sdlm")

if not shutil.which("nvidia-smi"):  # Triton reads this as it is imported
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def isolate_data_directory(tmp_path_factory, monkeypatch):
    """Give each test empty ledgers."""
    monkeypatch.setenv("SDLM_DATA_DIR", str(tmp_path_factory.mktemp("ledgers")))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SDLM_TEST_DATA"):
        pytest.skip("SDLM_TEST_DATA does not name a directory of real puzzles")
    return Path(os.environ["SDLM_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def small_source(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("source"), protocol="small")


@pytest.fixture(scope="session")
def small_release(small_source, tmp_path_factory):
    """Shared between tests: copy it before changing it."""
    return build(source_dir=small_source, output_dir=tmp_path_factory.mktemp("release"), protocol="small").path


@pytest.fixture(scope="session")
def engine_options():
    """Return `--engine-options` for vLLM. Without a GPU, also set the environment that selects its CPU worker."""
    torch = pytest.importorskip("torch")
    if find_spec("vllm") is None:
        pytest.skip("vLLM is not installed")
    if torch.cuda.is_available():
        return {"enforce_eager": True, "gpu_memory_utilization": 0.3}
    os.environ.update(
        CUDA_VISIBLE_DEVICES="",  # if unset, vLLM disables Triton because there is no GPU driver
        VLLM_TARGET_DEVICE="cpu",
        VLLM_CPU_KVCACHE_SPACE="1",
        VLLM_CPU_OMP_THREADS_BIND="nobind",
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
        VLLM_HOST_IP="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
        PYTHONPATH=str(Path(__file__).parent.parent),
    )
    return {
        "worker_cls": "tests.vllm_cpu.CPUWorker",
        "enforce_eager": True,
        "block_size": 32,
        "max_num_seqs": 16,
        "kernel_config": {"enable_jit_warmup": False},  # Triton's interpreter compiles nothing, and is slow
        "compilation_config": {"custom_ops": ["none"]},
    }


@pytest.fixture
def sdlm(tmp_path):
    """Return a function that runs the sdlm command in `tmp_path` and asserts that it exits with `status`."""

    def run_command(*arguments, status=0, env=None, cwd=tmp_path, **run_options):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)} | (env or {})
        command = [sys.executable, "-m", "sdlm", *map(str, arguments)]
        result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, **run_options)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run_command


@pytest.fixture
def hub(tmp_path_factory):
    with serve_hub(tmp_path_factory.mktemp("hub-client")) as server:
        yield server
