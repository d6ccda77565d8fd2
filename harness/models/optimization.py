"""Faster ways to run a transformers model on a GPU. Each is kept only if it reproduces the model's plain output."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.utils._pytree import tree_leaves
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from sdlm.console import print_notice

type Switch = Callable[[bool], None]  # enables or disables an optimization

FLOAT32_TOLERANCE, HALF_TOLERANCE = 0.01, 0.5  # of the distance between hidden states scaled to unit length


def are_states_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether two computations of the hidden states (N, E) differ only by rounding. NaN is never close."""
    distance = (normalize(actual.float()) - normalize(expected.float())).norm(dim=1).max()
    return bool(distance <= (FLOAT32_TOLERANCE if expected.dtype == torch.float32 else HALF_TOLERANCE))


@torch.no_grad()
def enable_optimizations(switches: dict[str, Switch], compute_probe_states: Callable[[], Tensor]) -> list[str]:
    """Enable each of `switches` in turn, unless it fails or changes the probe's states. Return the enabled names."""
    expected, enabled_names = compute_probe_states(), []
    for name, switch in switches.items():
        try:
            switch(True)
            if not are_states_close(compute_probe_states(), expected):
                raise ValueError("its results differ from those of the plain computation")
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton and the compiler raise many types, also for a missing C compiler
            switch(False)
            print_notice(f"Running without {name}, which is slower: {(str(error) or repr(error)).splitlines()[0]}")
        else:
            enabled_names.append(name)
    return enabled_names


def switch_compiled_layers(model: PreTrainedModel, is_enabled: bool) -> None:
    """Compile the decoder layers of `model`. They share one graph, in which batch size and length are dynamic."""
    if is_enabled:
        torch.compiler.reset()  # the graphs of an earlier model would count towards the recompilation limit
    for layer in (module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)):
        vars(layer).pop("forward", None)
        if is_enabled:
            # By default the compiler times alternative kernels, so that rounding could differ when a run resumes.
            compiled = torch.compile(layer.forward, options={"deterministic": True})
            layer.forward = partial(run_compiled_layer, layer, compiled)


def run_compiled_layer(layer: nn.Module, compiled: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    if arguments[0].shape[1] == 1:  # the compiler would specialize a graph for that length
        return type(layer).forward(layer, *arguments, **keywords)
    for tensor in tree_leaves((arguments, keywords)):
        if isinstance(tensor, Tensor) and tensor.ndim > 1:
            torch._dynamo.maybe_mark_dynamic(tensor, [0, 1])
    return compiled(*arguments, **keywords)
