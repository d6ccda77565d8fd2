"""The arithmetic of a causal transformer: 2 FLOPs for each multiply-add of its matrix products."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel


def get_head_size(config: PreTrainedConfig) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


@dataclass(frozen=True)
class TransformerFlops:
    per_position: int  # in the layers' weights; every expert of a mixture counts
    per_key: int  # for each position that a position attends to
    per_prediction: int  # in the output layer

    @staticmethod
    def from_model(model: PreTrainedModel, adapter_shapes: Iterable[tuple[int, ...]] = ()) -> TransformerFlops:
        """`model` can be on the meta device. `adapter_shapes` are those of further matrices in its layers."""
        from torch.nn import Embedding

        config, head = model.config.get_text_config(), model.get_output_embeddings()
        layers = [module for module in model.get_decoder().modules() if not isinstance(module, Embedding)]
        shapes = [weight.shape for layer in layers for weight in layer.parameters(recurse=False)]
        weight_count = sum(math.prod(shape) for shape in (*shapes, *adapter_shapes) if len(shape) > 1)
        head_count, layer_count = getattr(config, "num_attention_heads", 0), config.num_hidden_layers
        query_size = head_count and head_count * get_head_size(config)
        return TransformerFlops(2 * weight_count, 4 * layer_count * query_size, 2 * head.weight.numel() if head else 0)

    def count_span(self, start: NDArray[Any] | int, length: NDArray[Any] | int) -> Any:
        """Return the FLOPs of `length` positions that follow `start` cached ones, without the output layer."""
        return length * (self.per_position + self.per_key * (start + (length + 1) / 2))


def try_count_flops(
    create_model: Callable[[], PreTrainedModel], adapter_shapes: Iterable[tuple[int, ...]] = ()
) -> TransformerFlops | None:
    """Return the FLOPs of `create_model()`, or None if it is not a causal transformer with uniform layers."""
    try:
        return TransformerFlops.from_model(create_model(), adapter_shapes)
    except Exception:  # vLLM runs architectures that transformers cannot build or describe, each with its own error
        return None
