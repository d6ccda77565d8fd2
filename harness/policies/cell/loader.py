"""From a config to a cell policy. `create_spec` validates everything that does not require loading weights."""

import hashlib
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sdlm.errors import InputError
from sdlm.sudoku import CELLS, Grids

from ...api.fields import format_flag
from ...api.options import flatten_config
from ...api.spec import LoadedPolicy, PolicySpec, hash_json
from ...api.task import Settings
from ...models.adapter_check import check_adapter
from ...models.adapters import Adapter
from ...models.checkpoints import CheckpointRecord
from ...models.files import (
    resolve_path_options,
    translate_load_errors,
)
from ...models.runtime import Runtime
from ...models.tokenizer_files import has_overrides, select_default_directory
from ...models.vllm_engine import EngineManager
from ...models.weights import Weights, find_weights
from ...tasks.cell import CellTask
from .answers import FULL_DIGIT_SET, Decoding, Grammar
from .config import CellConfig
from .defaults import CPU_CHUNK_SIZE, GPU_CHUNK_SIZE, apply_gpu_defaults
from .policy import Backend, ModelPolicy, check_sequence_length
from .prompts import Prompter
from .template import Template, read_template

MAX_EMPTY_CELLS = 64  # of a puzzle with a unique solution


class PromptSettings(NamedTuple):
    template: str
    template_name: str  # for error messages
    stage: int
    latent_steps: int


@dataclass(frozen=True)
class CellModelSpec:
    weights: Weights
    prompt: PromptSettings
    is_constrained: bool
    runtime: Runtime

    @property
    def display_name(self) -> str:
        details = [f"stage {self.prompt.stage}", f"{self.prompt.latent_steps} latent"]
        if self.is_constrained:
            details.append("constrained")
        return f"{self.weights.display_name} ({', '.join(details)})"

    def create_prompter(self) -> Prompter:
        return Prompter(Template(self.prompt.template, self.prompt.template_name), self.weights.load_tokenizer())


def create_spec(config: CellConfig) -> PolicySpec[CellModelSpec]:
    runtime = Runtime.from_config(config.runtime)
    model, adapter = weights = find_weights(config.model, config.adapter, runtime)
    if runtime.is_cuda:
        runtime = apply_gpu_defaults(runtime, config.runtime, model.config)
    prompt = resolve_prompt_settings(config, weights.read_records().get(weights.directories[-1]), adapter)
    task = CellTask.from_config(config.task, default_mode="fill", default_stage=prompt.stage)
    cell_model = CellModelSpec(weights, prompt, bool(config.constrained), runtime)
    prompter, probe_grids = cell_model.create_prompter(), create_probe_grids(task)
    probe_prompts = prompter.encode_prompts(probe_grids, prompt.stage)
    sequence_length = check_sequence_length(probe_prompts, prompt.latent_steps, model.context_length)
    if adapter:
        check_adapter(adapter, model, runtime.backend, can_resize=True)
    provenance = weights.read_provenance()
    return PolicySpec(
        name=cell_model.display_name,
        options=resolve_path_options(flatten_config(config), "model", "adapter", "prompt"),
        settings=compute_model_settings(cell_model, prompter, probe_grids) | asdict(task) | runtime.settings,
        task=task,
        chunk_size=GPU_CHUNK_SIZE if runtime.is_cuda else CPU_CHUNK_SIZE,
        load_arguments=cell_model,
        training=provenance.training,
        trained_on=provenance.trained_on,
        engine_requirements=weights.create_engine_requirements(2 * sequence_length, prompt.latent_steps > 0),
    )


def resolve_prompt_settings(
    config: CellConfig, record: CheckpointRecord | None, adapter: Adapter | None
) -> PromptSettings:
    """Take each setting from `config`, else from `record`, else from the defaults, which do not apply to an adapter."""
    options = flatten_config(config)
    missing_flags = [format_flag(name) for name in ("prompt", "stage", "latent_steps") if name not in options]
    if adapter and not record and missing_flags:
        raise InputError(
            f"{adapter.name} does not record how it was trained, and wrong settings give a wrong score. "
            f"Pass {' and '.join(missing_flags)} (the built-in prompt is `default`)."
        )
    defaults: Settings = (
        record.settings if record else {"prompt": read_template("default"), "stage": 1, "latent_steps": 0}
    )
    return PromptSettings(
        template=read_template(config.prompt) if config.prompt else defaults["prompt"],
        template_name=config.prompt or "of the checkpoint",
        stage=config.task.stage or defaults["stage"],
        latent_steps=defaults["latent_steps"] if config.latent_steps is None else config.latent_steps,
    )


def create_probe_grids(task: CellTask) -> Grids:
    """Return one grid with the most empty cells that `task` can have. The `tokenizer` setting depends on its digits."""
    empty_count = min(task.empties or CELLS, MAX_EMPTY_CELLS)
    return np.array([[9] * (CELLS - empty_count) + [0] * empty_count], np.uint8)


def compute_model_settings(cell_model: CellModelSpec, prompter: Prompter, probe_grids: Grids) -> Settings:
    """Return the settings that identify the weights, the prompts and the decoding."""
    return {
        "policy": "cell",
        **cell_model.weights.settings,
        "prompt": hashlib.sha256(cell_model.prompt.template.encode()).hexdigest(),
        "latent_steps": cell_model.prompt.latent_steps,
        "constrained": cell_model.is_constrained,
        **compute_tokenizer_settings(cell_model, prompter, probe_grids),
    }


def compute_tokenizer_settings(cell_model: CellModelSpec, prompter: Prompter, probe_grids: Grids) -> Settings:
    """Return a digest of the token ids for `probe_grids`, if they differ from the default directory's tokenizer's."""

    def hash_token_ids(candidate: Prompter) -> str:
        prompts = candidate.encode_prompts(probe_grids, cell_model.prompt.stage)
        return hash_json([prompts, candidate.encode_answers([FULL_DIGIT_SET])])

    model, adapter_directory = cell_model.weights.model, cell_model.weights.adapter_directory
    if not has_overrides(model.directory, adapter_directory):
        return {}
    digest = hash_token_ids(prompter)
    default_directory = select_default_directory(model.directory, adapter_directory)
    with suppress(InputError), translate_load_errors(default_directory):
        if digest == hash_token_ids(Prompter(prompter.template, model.read_tokenizer_directory(default_directory))):
            return {}
    return {"tokenizer": digest}


def load_policy(spec: PolicySpec[CellModelSpec], engines: EngineManager) -> LoadedPolicy:
    cell_model = spec.load_arguments
    prompter, weights, prompt = cell_model.create_prompter(), cell_model.weights, cell_model.prompt
    stop_token_ids = weights.model.read_stop_token_ids(prompter.tokenizer)
    grammar = Grammar(prompter.tokenizer, stop_token_ids) if cell_model.is_constrained else None
    decoding = Decoding(prompt.latent_steps, stop_token_ids, grammar)
    backend = load_backend(spec, decoding, engines)
    policy = ModelPolicy(prompter, prompt.stage, decoding, weights.model.context_length, backend, weights.count_flops())
    return LoadedPolicy(policy, spec)


def load_backend(spec: PolicySpec[CellModelSpec], decoding: Decoding, engines: EngineManager) -> Backend:
    weights, runtime = spec.load_arguments.weights, spec.load_arguments.runtime
    if runtime.backend == "vllm":
        from ...models.vllm_client import VllmClient
        from .vllm_backend import VllmBackend

        assert spec.engine_requirements
        return VllmBackend(VllmClient(weights, runtime, spec.engine_requirements, engines), decoding).complete_prompts
    from .decoding import complete_prompts
    from .transformers_backend import load_model, optimize_model

    model = load_model(weights.model.directory, weights.adapter_directory, runtime)
    if runtime.is_cuda:
        optimize_model(model)
    return partial(complete_prompts, model, decoding=decoding, batch_tokens=runtime.batch_tokens)
