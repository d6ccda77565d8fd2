"""The executor that runs a policy in this process. Each Ray worker has one too."""

import time
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ..api.options import Options
from ..api.spec import LoadedPolicy, PolicySpec
from ..models.runtime import release_gpu_memory, translate_memory_errors
from ..models.vllm_engine import EngineManager
from ..policies.loading import load_policy, resolve_spec
from .base import ChunkResults, Chunks


class LocalExecutor:
    def __init__(self) -> None:
        self.engines = EngineManager()
        self.current: LoadedPolicy | None = None
        self.warmed_up_policies: set[str] = set()

    def resolve_spec(self, options: Options) -> PolicySpec[Any]:
        spec = resolve_spec(options)
        if spec.engine_requirements:
            self.engines.add_requirements(spec.engine_requirements)
        return spec

    def is_loaded(self, spec: PolicySpec[Any]) -> bool:
        return self.current is not None and self.current.spec.settings == spec.settings

    def activate_policy(self, spec: PolicySpec[Any]) -> PolicySpec[Any]:
        if not self.is_loaded(spec):
            self.unload_policy(keep_engine=spec.settings.get("backend") == "vllm")
            with translate_memory_errors("The model does not fit. Stop other programs on it, or use a larger device."):
                self.current = load_policy(spec, self.engines)
        assert self.current
        return self.current.spec

    def run_chunks(self, chunks: Chunks) -> ChunkResults:
        return ((chunk_index, self.run_chunk(inputs)) for chunk_index, inputs in chunks.items())

    def run_chunk(self, inputs: pa.Table) -> pa.Table:
        """Return the current policy's answers to `inputs`, with each row's share of the elapsed time as `seconds`."""
        assert self.current
        policy, spec = self.current
        if spec.settings["policy"] not in self.warmed_up_policies:
            self.warmed_up_policies.add(spec.settings["policy"])
            with suppress(Exception):  # a user's policy may know only its own puzzles; a real failure recurs below
                spec.task.warm_up(policy)
        start_time = time.perf_counter()
        batch_tokens = spec.settings.get("batch_tokens")
        remedy = f"Lower --batch-tokens from {batch_tokens}" if batch_tokens else "Stop other programs on it"
        with translate_memory_errors(f"{remedy}, and run the command again. Finished chunks are kept."):
            answers = pa.table(spec.task.run_batch(policy, inputs))
        elapsed_seconds, effort = time.perf_counter() - start_time, spec.task.estimate_effort(answers)
        return answers.append_column("seconds", [elapsed_seconds * effort / effort.sum()])

    def unload_policy(self, keep_engine: bool) -> None:
        """Free the current policy's memory. An idle vLLM engine would hold most of its GPU."""
        was_on_gpu = self.current is not None and self.current.spec.settings.get("device") == "cuda"
        self.current = None
        if not keep_engine:
            self.engines.close()
        if was_on_gpu:
            release_gpu_memory()

    def close(self) -> None:
        self.unload_policy(keep_engine=False)
