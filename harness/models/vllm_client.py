"""Sends requests for one model and adapter to a vLLM engine, which other policies can share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from sdlm.errors import InputError

from ..api.spec import EngineRequirements
from .adapter_check import VLLM_RANKS
from .adapters import Adapter
from .runtime import Runtime
from .vllm_engine import EngineManager, add_adapter
from .weights import Weights
from .worker_extension import WorkerExtension

if TYPE_CHECKING:
    from vllm import CompletionOutput, PromptType, SamplingParams
    from vllm.lora.request import LoRARequest

# Engine arguments under which a worker does not see both the input and the output of each position.
OPTIONS_WITHOUT_LATENT_STEPS = {"speculative_config": None, "pipeline_parallel_size": 1}  # with their defaults


class VllmClient:
    def __init__(
        self, weights: Weights, runtime: Runtime, requirements: EngineRequirements, engines: EngineManager
    ) -> None:
        for option, default in OPTIONS_WITHOUT_LATENT_STEPS.items():
            if requirements.uses_latent_steps and runtime.engine_options.get(option, default) != default:
                raise InputError(f"Latent steps do not work with {option}. Remove it from --engine-options.")
        self.weights, self.runtime, (model, adapter) = weights, runtime, weights
        arguments = create_engine_arguments(engines.merge_requirements(requirements), runtime)
        self.engine = engines.get_engine(model.directory, model.digest, runtime, **arguments)
        self.lora_request: LoRARequest | None = None
        if adapter:
            self.lora_request = self.load_adapter(adapter, engines.get_adapter_id(adapter.digest, adapter.directory))

    def load_adapter(self, adapter: Adapter, adapter_id: int) -> LoRARequest:
        """Load `adapter` and return the request that selects it. Raise InputError if vLLM would skip any weights.

        vLLM can have another name for a layer than transformers has, and then silently leaves it unadapted.
        """
        from vllm.lora.request import LoRARequest

        request = LoRARequest(adapter.digest, adapter_id, str(adapter.directory))
        try:
            add_adapter(self.engine, request)
            unused_by_worker = self.engine.collective_rpc("list_unused_adapter_modules", args=(adapter_id,))
            if unused := set.intersection(*map(set, unused_by_worker)):  # a pipeline stage has only some layers
                raise ValueError(f"its model has no layer {min(unused)}")
        except Exception as error:
            raise InputError(
                f"vLLM cannot apply {adapter.name}: {str(error).strip().rstrip('.')}. "
                "Use --backend transformers, or merge the adapter into its base model."
            ) from error
        return request

    def run_requests(
        self, requests: list[PromptType], parameters: SamplingParams | list[SamplingParams]
    ) -> list[CompletionOutput]:
        results = self.engine.generate(requests, parameters, lora_request=self.lora_request, use_tqdm=False)
        return [result.outputs[0] for result in results]


def create_engine_arguments(requirements: EngineRequirements, runtime: Runtime) -> dict[str, Any]:
    """Return the keyword arguments of a `vllm.LLM` that meets `requirements`."""
    arguments: dict[str, Any] = {
        "max_model_len": requirements.max_length,
        "enable_prefix_caching": True,
        "load_format": "safetensors",
        "generation_config": "vllm",  # ignore the model's sampling defaults
    }
    if requirements.lora_rank:
        if runtime.dtype == "float32" and runtime.is_cuda:  # its LoRA kernels support only 16 bits
            raise InputError(
                "vLLM cannot apply an adapter in float32 on a GPU. Use --dtype float16, or --backend transformers."
            )
        max_rank = min(rank for rank in VLLM_RANKS if rank >= requirements.lora_rank)
        arguments |= {"enable_lora": True, "max_lora_rank": max_rank}
    if requirements.uses_latent_steps:
        arguments["enable_prompt_embeds"] = True
    if requirements.uses_latent_steps or requirements.lora_rank:
        arguments["worker_extension_cls"] = f"{WorkerExtension.__module__}.{WorkerExtension.__name__}"
    return arguments


def create_token_requests(sequences: Iterable[list[int]]) -> list[PromptType]:
    return [{"prompt_token_ids": ids} for ids in sequences]
