"""An executor's vLLM engine.

Every use of vLLM's private API on the client side, which is all that is reached through `LLM.llm_engine`, is in this
module. The worker side is in `worker_extension`.
"""

import gc
import os
import sys
import time
from collections import defaultdict
from contextlib import redirect_stdout
from multiprocessing.util import Finalize
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from sdlm.errors import InputError

from ..api.spec import EngineRequirements
from .runtime import Runtime

if TYPE_CHECKING:
    from vllm import LLM
    from vllm.lora.request import LoRARequest
    from vllm.v1.engine.core_client import SyncMPClient

ENGINE_ENVIRONMENT = {
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # standard output is for results
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # this process has already initialized CUDA
}


class EngineManager:
    """Keeps at most one engine, sized for every policy on its base model so that one engine serves a whole sweep."""

    def __init__(self) -> None:
        self.requirements: defaultdict[str, list[EngineRequirements]] = defaultdict(list)  # by model digest
        self.engine: LLM | None = None
        self.engine_key = ""
        self.adapter_ids: dict[tuple[str, Path], int] = {}

    def add_requirements(self, requirements: EngineRequirements) -> None:
        self.requirements[requirements.model_digest].append(requirements)

    def merge_requirements(self, required: EngineRequirements) -> EngineRequirements:
        """Return requirements that cover `required` and all that were added for the same model."""
        merged = [required, *self.requirements[required.model_digest]]
        return EngineRequirements(
            required.model_digest,
            max(member.max_length for member in merged),
            max(member.lora_rank for member in merged),
            any(member.uses_latent_steps for member in merged),
        )

    def get_adapter_id(self, adapter_digest: str, adapter_directory: Path) -> int:
        """Return vLLM's id for an adapter. The engine caches weights by id, and refuses a known id with a new path."""
        return self.adapter_ids.setdefault((adapter_digest, adapter_directory), len(self.adapter_ids) + 1)

    def get_engine(self, model_directory: Path, model_digest: str, runtime: Runtime, **arguments: Any) -> LLM:
        """Return an engine. The running one is replaced only if `model_digest` or the engine arguments differ."""
        arguments = {"dtype": runtime.dtype, "trust_remote_code": runtime.trust_remote_code, **arguments}
        arguments |= runtime.engine_options
        key = repr((model_digest, sorted(arguments.items())))
        if self.engine is None or key != self.engine_key:
            self.close()
            self.engine, self.engine_key = start_engine(model_directory, arguments), key
            # At exit multiprocessing waits for the engine's process before vLLM's own hook would stop it. A finalizer
            # runs before that wait and, unlike atexit, also in a process that multiprocessing started.
            Finalize(None, self.close, exitpriority=0)
        return self.engine

    def close(self) -> None:
        if self.engine is not None:
            self.engine.llm_engine.engine_core.shutdown()
            self.engine = None
            gc.collect()


def start_engine(model_directory: Path, arguments: dict[str, Any]) -> LLM:
    for name, value in ENGINE_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    from vllm import LLM

    try:
        with redirect_stdout(sys.stderr):
            engine = LLM(str(model_directory), **arguments)
    except Exception as error:
        remedy = "Adjust --engine-options, or use --backend transformers."
        raise InputError(f"vLLM could not start: {str(error).strip().rstrip('.')}. {remedy}") from error
    client = engine.llm_engine.engine_core
    if hasattr(client, "outputs_queue"):  # the engine runs in a separate process
        Thread(target=fail_pending_calls_on_death, args=(client,), daemon=True).start()
    return engine


def add_adapter(engine: LLM, request: LoRARequest) -> None:
    """Load the adapter of `request` now. `LLM.generate` would load it only when a request is scheduled."""
    engine.llm_engine.add_lora(request)


def fail_pending_calls_on_death(client: SyncMPClient) -> None:
    """Wait until the engine process of `client` has exited, then raise EngineDeadError in every pending call.

    vLLM detects that the process was killed, but leaves a call that is in progress blocked forever.
    """
    from vllm.v1.engine.exceptions import EngineDeadError

    while not client.resources.engine_dead:
        time.sleep(0.5)
    client.outputs_queue.put(EngineDeadError())
    while client.utility_results:
        client.utility_results.popitem()[1].set_exception(EngineDeadError())
