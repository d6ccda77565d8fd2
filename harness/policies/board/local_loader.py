"""The spec and the policy for the transformers and vLLM backends."""

from dataclasses import dataclass

from sdlm.errors import InputError

from ...api.fields import format_flag
from ...api.options import flatten_config
from ...api.spec import EngineRequirements, LoadedPolicy, PolicySpec
from ...models.adapter_check import check_adapter
from ...models.files import resolve_path_options
from ...models.runtime import Runtime
from ...models.vllm_engine import EngineManager
from ...models.weights import Weights, find_weights
from .config import BoardConfig
from .generation import Generation
from .local_backend import LocalBackend, TokenGenerator, apply_chat_template, encode_prompt
from .policy import ChatPolicy
from .prompts import PROBE_PUZZLE

CPU_CHUNK_REPLIES, GPU_CHUNK_REPLIES = 32, 1024


@dataclass(frozen=True)
class LocalModelSpec:
    weights: Weights
    runtime: Runtime
    generation: Generation


def create_local_spec(config: BoardConfig) -> PolicySpec[LocalModelSpec]:
    for name in flatten_config(config.server):
        raise InputError(f"{format_flag(name)} applies only to a server. Add --backend openai, or remove it.")
    generation, runtime = Generation.from_config(config), Runtime.from_config(config.runtime)
    model, adapter = weights = find_weights(config.model, config.adapter, runtime)
    local_model = LocalModelSpec(weights, runtime, generation)
    engine_requirements = compute_engine_requirements(local_model, config.max_tokens)
    if adapter:
        check_adapter(adapter, model, runtime.backend, can_resize=True)
    provenance = weights.read_provenance()
    reply_count = GPU_CHUNK_REPLIES if runtime.is_cuda else CPU_CHUNK_REPLIES
    return PolicySpec(
        name=generation.format_name(weights.display_name),
        options=resolve_path_options(flatten_config(config), "model", "adapter", "prompt"),
        settings=generation.settings | weights.settings | runtime.settings,
        task=generation.task,
        chunk_size=generation.compute_chunk_size(reply_count),
        load_arguments=local_model,
        training=provenance.training,
        trained_on=provenance.trained_on,
        engine_requirements=engine_requirements,
    )


def compute_engine_requirements(local_model: LocalModelSpec, requested_tokens: int | None) -> EngineRequirements:
    """Size an engine for twice a typical prompt and a reply. Raise InputError if `requested_tokens` do not fit."""
    model, generation, tokenizer = (
        local_model.weights.model,
        local_model.generation,
        local_model.weights.load_tokenizer(),
    )
    text = apply_chat_template(tokenizer, generation.prompt.render_conversation(PROBE_PUZZLE))
    prompt_length = len(encode_prompt(tokenizer, text, model.context_length))
    if requested_tokens and prompt_length + requested_tokens > model.context_length:
        raise InputError(
            f"A prompt of {prompt_length:,} tokens and --max-tokens {requested_tokens:,} do not fit the model's "
            f"context of {model.context_length:,}. Pass at most {model.context_length - prompt_length:,}."
        )
    return local_model.weights.create_engine_requirements(2 * prompt_length + generation.max_tokens)


def load_local_policy(spec: PolicySpec[LocalModelSpec], engines: EngineManager) -> LoadedPolicy:
    weights, generation = spec.load_arguments.weights, spec.load_arguments.generation
    model, tokenizer = weights.model, weights.load_tokenizer()
    stop_token_ids = model.read_stop_token_ids(tokenizer)
    generate_tokens = load_token_generator(spec, stop_token_ids, engines)
    backend = LocalBackend(tokenizer, stop_token_ids, generation.max_tokens, model.context_length, generate_tokens)
    return LoadedPolicy(ChatPolicy(generation.prompt, backend), spec)


def load_token_generator(
    spec: PolicySpec[LocalModelSpec], stop_token_ids: frozenset[int], engines: EngineManager
) -> TokenGenerator:
    local_model = spec.load_arguments
    weights, runtime, temperature = local_model.weights, local_model.runtime, local_model.generation.temperature
    if runtime.backend == "vllm":
        from ...models.vllm_client import VllmClient
        from .vllm_backend import VllmGenerator

        assert spec.engine_requirements
        client = VllmClient(weights, runtime, spec.engine_requirements, engines)
        return VllmGenerator(client, stop_token_ids, temperature).generate_tokens
    from .transformers_backend import TransformersGenerator, load_model

    model = load_model(weights.model.directory, weights.adapter_directory, runtime)
    return TransformersGenerator.from_model(model, stop_token_ids, temperature, runtime.batch_tokens).generate_tokens
