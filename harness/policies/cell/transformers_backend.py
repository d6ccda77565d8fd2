"""Prepares a causal model for the transformers backend: the tree attention, and on a GPU its optimizations."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...models.causal_model import load_causal_model
from ...models.optimization import Switch, enable_optimizations, switch_compiled_layers
from ...models.runtime import Runtime
from .compatibility import enable_tree_attention
from .packing import Packing, create_branch_mask
from .tree_attention import TreeKVCache

PROBE_GRID_COUNT = 32


def load_model(model_directory: Path, adapter_directory: Path | None, runtime: Runtime) -> PreTrainedModel:
    """Return the causal model in evaluation mode, with the adapter applied and the tree attention enabled."""
    model = load_causal_model(model_directory, adapter_directory, runtime, attention="eager")
    enable_tree_attention(model)
    return model


def optimize_model(model: PreTrainedModel, is_frozen: bool = True) -> list[str]:
    """Enable the GPU optimizations of `model`, from `load_model`, and return their names.

    Unless it `is_frozen`, only those are enabled that leave its weights and its gradients unchanged.
    """
    switches: dict[str, Switch] = {}
    is_16_bit = model.dtype != torch.float32  # in float32 the kernel has no tensor cores, and takes minutes to compile
    if is_16_bit:
        switches["fused attention"] = partial(switch_fused_attention, model)
    if is_16_bit and is_frozen and hasattr(model, "peft_config"):
        from ...models.lora import create_lora_switch

        switches["fused LoRA layers"] = create_lora_switch(model.base_model)
    if is_frozen:
        switches["compiled layers"] = partial(switch_compiled_layers, model)
    return enable_optimizations(switches, partial(compute_probe_states, model))


def switch_fused_attention(model: PreTrainedModel, is_enabled: bool) -> None:
    """Enabling checks the kernel in every layer, which detects much smaller errors than the final states would show."""
    model.fused_attention = None
    if is_enabled:
        from .fused_attention import compute_checked_attention, compute_fused_attention

        model.fused_attention = compute_checked_attention
        compute_probe_states(model)
        model.fused_attention = compute_fused_attention


def compute_probe_states(model: PreTrainedModel) -> Tensor:
    """Return the hidden states of ragged trees after a prefill and after a latent step.

    The first pass is long, because the compiler configures its kernels for the first shape that it sees.
    """
    root = [3 + index * 7 % 53 for index in range(70)]
    prompts = [
        [[*root, *[3 + grid] * (grid + 1), *root[: cell % 5], 3 + cell] for cell in range(15 + grid)]
        for grid in range(3)
    ]
    TreeKVCache.prefill_prompts(model, [[[3 + grid, *root]] for grid in range(PROBE_GRID_COUNT)], 0)
    cache, hidden_states = TreeKVCache.prefill_prompts(model, prompts, 1)
    packing = Packing.from_mask(create_branch_mask(prompts), model.device)
    return torch.cat([hidden_states, cache.run_latent_steps(hidden_states, packing, 1)])
