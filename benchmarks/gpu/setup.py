"""The device, the files and the measurements that the sections share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.gpu.models import QWEN3_06B, QWEN25_15B, TINY_SHAPE, save_cell_model, save_selector_model
from sdlm.builder import build, generate


class Measurement(NamedTuple):
    result: Any
    seconds: float
    peak_bytes: int  # that torch allocated on the GPU in this process

    @property
    def peak_memory(self) -> str:
        return f"{self.peak_bytes / 1e9:.1f} GB" if self.peak_bytes else ""


def measure_call(function: Callable[[], Any]) -> Measurement:
    """Call `function` once, and wait for the GPU."""
    has_gpu = torch.cuda.is_available()
    if has_gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    start_time, result = time.perf_counter(), function()
    if has_gpu:
        torch.cuda.synchronize()
    return Measurement(result, time.perf_counter() - start_time, torch.cuda.max_memory_allocated() if has_gpu else 0)


@dataclass(frozen=True)
class Setup:
    directory: Path
    is_tiny: bool
    data: Path | None
    device: str
    dtype: str
    backend_options: dict[str, dict[str, Any]]  # the options of a policy, by backend

    @staticmethod
    def from_options(
        directory: Path, is_tiny: bool, data: Path | None, uses_vllm: bool | None, engine_options: dict
    ) -> Setup:
        device, dtype = ("cuda", "bfloat16") if torch.cuda.is_available() else ("cpu", "float32")
        options = {"transformers": {"backend": "transformers", "dtype": dtype}}
        if uses_vllm or (uses_vllm is None and device == "cuda" and find_spec("vllm")):
            options["vllm"] = {"backend": "vllm", "dtype": dtype, "engine_options": engine_options}
        return Setup(directory, is_tiny, data, device, dtype, options)

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name() if self.device == "cuda" else "CPU"

    @cached_property
    def matmul_rate(self) -> float:
        """FLOPs per second, in the best of three runs of ten products of random square matrices."""
        size = 8192 if self.device == "cuda" else 512
        left, right = torch.randn(2, size, size, device=self.device, dtype=getattr(torch, self.dtype))
        seconds = min(measure_call(lambda: [left @ right for _ in range(10)]).seconds for _ in range(3))
        return 10 * 2 * size**3 / seconds

    def format_share(self, flops: float, seconds: float) -> str:
        return f"{flops / seconds / self.matmul_rate:.0%}"

    @cached_property
    def release(self) -> Path:
        if self.data:
            return self.data
        source = generate(self.directory / "source", protocol="small")
        return build(source_dir=source, output_dir=self.directory / "release", protocol="small").path

    @cached_property
    def cell_model(self) -> Path:
        """The directory with `base` and `adapter`."""
        with torch.device(self.device):
            return save_cell_model(self.directory / "cell", TINY_SHAPE if self.is_tiny else QWEN25_15B, self.dtype)

    @cached_property
    def selector_model(self) -> Path:
        with torch.device(self.device):
            return save_selector_model(
                self.directory / "selector", TINY_SHAPE if self.is_tiny else QWEN3_06B, self.dtype
            )
