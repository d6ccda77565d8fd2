"""The cell policy's defaults on a GPU, which depend on the model."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ...api.options import RuntimeConfig
from ...models.flops import get_head_size
from ...models.runtime import Runtime

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

# The transformers backend reads a grid's prefix once for all its cells and has no cost for each request, so it is the
# default for the architectures that it is known to run.
TREE_MODEL_TYPES = ("llama", "qwen2", "qwen3")
KV_CACHE_BYTES = 4 * 2**30  # independent of the GPU, so that shards on different GPUs form one run
MIN_BATCH_TOKENS, MAX_BATCH_TOKENS = 2**12, 2**18
# A chunk's puzzles share each round. A GPU needs many, so that those with the most rounds still fill a batch.
CPU_CHUNK_SIZE, GPU_CHUNK_SIZE = 4, 512


def apply_gpu_defaults(runtime: Runtime, config: RuntimeConfig, model_config: PreTrainedConfig) -> Runtime:
    """Return `runtime` with the backend and the batch size for `model_config`, unless `config` sets them."""
    if model_config.model_type not in TREE_MODEL_TYPES:
        return runtime
    if getattr(model_config, "sliding_window", None) or hasattr(model_config, "quantization_config"):
        return runtime
    if not (config.backend or runtime.engine_options):
        runtime = replace(runtime, backend="transformers")
    if config.batch_tokens or runtime.backend != "transformers":
        return runtime
    token_values = 2 * model_config.num_hidden_layers * model_config.num_key_value_heads * get_head_size(model_config)
    token_count = KV_CACHE_BYTES // token_values // (4 if runtime.dtype == "float32" else 2)
    batch_tokens = 1 << max(token_count, MIN_BATCH_TOKENS).bit_length() - 1
    return replace(runtime, batch_tokens=min(batch_tokens, MAX_BATCH_TOKENS))
