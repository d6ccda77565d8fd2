"""Functions for the `run_vllm_job` fixture. One process cannot reliably start a second in-process engine."""

import faulthandler
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from threading import Timer
from typing import NamedTuple

import pytest

from sdlm.errors import InputError
from sdlm.harness.api.options import RuntimeConfig
from sdlm.harness.api.spec import EngineRequirements
from sdlm.harness.models.adapters import Adapter
from sdlm.harness.models.language_model import LanguageModel
from sdlm.harness.models.runtime import Runtime
from sdlm.harness.models.vllm_client import VllmClient
from sdlm.harness.models.vllm_engine import EngineManager
from sdlm.harness.models.weights import Weights
from sdlm.harness.models.worker_extension import WorkerExtension
from sdlm.harness.policies.cell.answers import Decoding
from sdlm.harness.policies.cell.prompts import Prompts
from sdlm.harness.policies.cell.vllm_backend import VllmBackend

TIMEOUT_SECONDS = 600
MAX_LENGTH = 128


def import_vllm(engine_options):
    """Import the modules that every engine needs."""
    import_module("vllm.entrypoints.llm")
    if "worker_cls" in engine_options:  # the CPU worker; on a GPU these imports could initialize CUDA before the fork
        import_module("tests.vllm_cpu")
        import_module("vllm.model_executor.models.transformers")


def run_in_fork(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), start_watchdog) as pool:
        return pool.submit(job, *arguments).result()


def start_watchdog():
    faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)


class Case(NamedTuple):
    adapter_directory: Path | None
    prompts: Prompts
    decoding: Decoding


def complete_cases(engine_options, base, cases, dtype="float32"):
    """Return the answers or the InputError for each of `cases`, and assert that one engine served them all."""
    model = LanguageModel.from_name(str(base), False)
    runtime = Runtime.from_config(RuntimeConfig(backend="vllm", dtype=dtype, engine_options=engine_options))
    adapters = [case.adapter_directory and Adapter.from_name(str(case.adapter_directory)) for case in cases]
    manager, results, engines = EngineManager(), [], set()
    for adapter, case in zip(adapters, cases, strict=True):
        rank = adapter.rank if adapter else 0
        manager.add_requirements(EngineRequirements(model.digest, MAX_LENGTH, rank, case.decoding.latent_steps > 0))
    for adapter, case in zip(adapters, cases, strict=True):
        try:
            backend = VllmBackend(
                VllmClient(Weights(model, adapter), runtime, EngineRequirements(model.digest, 1), manager),
                case.decoding,
            )
            results.append(backend.complete_prompts(case.prompts))
        except InputError as error:
            results.append(error)
        engines.add(manager.engine)
    assert len(engines) == 1
    return results


class CorruptingExtension(WorkerExtension):
    def start_latent_steps(self, *arguments):
        super().start_latent_steps(*arguments)
        embed_inputs = self.latent_step_hooks.embed_inputs
        self.model_runner.model_state.prepare_inputs_embeds = lambda *inputs: embed_inputs(*inputs).roll(1, dims=1)


def complete_with_corrupt_states(engine_options, base):
    options = engine_options | {"worker_extension_cls": "tests.vllm_jobs.CorruptingExtension"}
    return complete_cases(options, base, [Case(None, [], Decoding(1, frozenset()))])[0]


def measure_traffic(engine_options, base, prompt, latent_step_counts):
    """Return the bytes that cross between the client and the engine for one token, at each of `latent_step_counts`."""
    from vllm.v1.serial_utils import MsgpackEncoder

    model, manager, byte_counts = LanguageModel.from_name(str(base), False), EngineManager(), []
    runtime = Runtime.from_config(RuntimeConfig(backend="vllm", dtype="float32", engine_options=engine_options))
    requirements = EngineRequirements(model.digest, MAX_LENGTH, 0, True)
    decodings = [Decoding(step_count, frozenset(), max_tokens=1) for step_count in latent_step_counts]
    backends = [
        VllmBackend(VllmClient(Weights(model, None), runtime, requirements, manager), decoding)
        for decoding in decodings
    ]

    def count_bytes(method):
        def call_method(*arguments):
            result = method(*arguments)
            byte_counts[-1] += sum(memoryview(buffer).nbytes for buffer in MsgpackEncoder().encode((arguments, result)))
            return result

        return call_method

    client = manager.engine.llm_engine.engine_core
    client.add_request, client.collective_rpc = count_bytes(client.add_request), count_bytes(client.collective_rpc)
    for backend in backends:
        byte_counts.append(0)
        backend.complete_prompts([[prompt]])
    return byte_counts


def complete_with_preemption(engine_options, base, case):
    """Return the answers to `case` from an engine that preempts every request after each of its steps."""
    model, manager = LanguageModel.from_name(str(base), False), EngineManager()
    options = engine_options | {"async_scheduling": False}
    runtime = Runtime.from_config(RuntimeConfig(backend="vllm", dtype="float32", engine_options=options))
    backend = VllmBackend(
        VllmClient(Weights(model, None), runtime, EngineRequirements(model.digest, MAX_LENGTH, 0, True), manager),
        case.decoding,
    )
    run_step = manager.engine.llm_engine.step

    def run_step_and_preempt():
        outputs = run_step()
        assert manager.engine.reset_prefix_cache(reset_running_requests=True)
        return outputs

    manager.engine.llm_engine.step = run_step_and_preempt
    return backend.complete_prompts(case.prompts)


def start_engine_process(engine_options, base):
    """Return a manager whose engine runs in a separate process, which is vLLM's default, and that process."""
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="1", VLLM_WORKER_MULTIPROC_METHOD="fork")
    faulthandler.cancel_dump_traceback_later()  # its lock would stay held in the forked engine
    manager, runtime = EngineManager(), Runtime("vllm", "float32", "cpu", 256, engine_options, False)
    manager.get_engine(base, "digest", runtime, max_model_len=MAX_LENGTH)
    start_watchdog()
    (process,) = multiprocessing.active_children()
    return manager, process


def close_engine(engine_options, base):
    """Return whether the engine process is alive before and after `close`."""
    manager, process = start_engine_process(engine_options, base)
    engine, was_alive = manager.engine, process.is_alive()  # this reference keeps garbage collection from stopping it
    manager.close()
    is_alive = process.is_alive()
    del engine
    return was_alive, is_alive


def kill_engine_during_call(engine_options, base):
    """Return the name of the exception that the interrupted call raises."""
    manager, process = start_engine_process(engine_options, base)
    os.kill(process.pid, signal.SIGSTOP)
    Timer(1, process.kill).start()
    with pytest.raises(Exception) as raised:
        manager.engine.generate([{"prompt_token_ids": [5, 6]}], use_tqdm=False)
    return raised.typename
