"""A float32 LoRA on a 16-bit linear layer, computed with 16-bit matrix products alone.

The error of rounding a LoRA to bfloat16 exceeds a small update, and float32 products are slow on a GPU. So each
factor is split into its rounded value and the rounded remainder, which in bfloat16 together keep 16 significant bits:

    B A = B_high A_high + B_high A_low + B_low A_high

That is a LoRA of three times the rank.
"""

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from torch.nn.functional import linear

from .optimization import Switch


def split_precision(weight: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    high = weight.to(dtype)
    return high, (weight - high).to(dtype)


class FusedLoraLinear(nn.Module):
    """Adds the update on the narrower side of the layer, so that the wider activations are written once."""

    def __init__(self, layer: LoraLinear) -> None:
        super().__init__()
        weight, (name,) = layer.base_layer.weight, layer.active_adapters
        a_high, a_low = split_precision(layer.lora_A[name].weight.data, weight.dtype)
        b_high, b_low = split_precision(layer.lora_B[name].weight.data * layer.scaling[name], weight.dtype)
        lora_a, lora_b = torch.cat([a_high, a_low, a_high]), torch.cat([b_high, b_high, b_low], dim=1)
        is_widening = weight.shape[0] > weight.shape[1]
        self.lora_a, self.bias = nn.Parameter(lora_a), layer.base_layer.bias
        self.lora_b = None if is_widening else nn.Parameter(lora_b)
        self.weight = nn.Parameter(torch.cat([weight.data, lora_b], dim=1) if is_widening else weight.data)
        weight.data = self.weight.data[:, : weight.shape[1]]  # `layer` stays usable without a second copy

    def forward(self, inputs: Tensor) -> Tensor:
        low_rank = linear(inputs, self.lora_a)
        if self.lora_b is None:
            return linear(torch.cat([inputs, low_rank], dim=-1), self.weight, self.bias)
        return linear(inputs, self.weight, self.bias) + linear(low_rank, self.lora_b)


def create_lora_switch(model: nn.Module) -> Switch:
    """Return a switch between peft's layers and fused ones, for each plain LoRA on a linear layer of `model`."""
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if type(layer) is LoraLinear
        and type(layer.base_layer) is nn.Linear
        and not (layer.lora_variant or any(layer.lora_bias.values()))
    }

    def switch_layers(is_enabled: bool) -> None:
        for name, layer in layers.items():
            model.set_submodule(name, FusedLoraLinear(layer) if is_enabled else layer)

    return switch_layers
