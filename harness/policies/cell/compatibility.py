"""Checks that the tree attention and `compute_logits` reproduce a model's own forward pass."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import logging

from sdlm.errors import InputError

from ...models.optimization import are_states_close
from .logits import compute_logits
from .tree_attention import TREE_ATTENTION, TreeKVCache, create_unsupported_error

SUPPORTED_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention"}
# Shared prefixes and unequal lengths, so that state which leaks between packed positions changes the result.
PROBE_PROMPTS = [[[3, 4, 5, 6, 7], [3, 4, 5, 8]], [[3, 9, 10, 11], [3, 9, 12, 13, 14, 15]]]
FLOAT32_LOGIT_TOLERANCE, HALF_LOGIT_TOLERANCE = 1e-4, 0.02  # of the relative error of the logits


@torch.no_grad()
def enable_tree_attention(model: PreTrainedModel) -> None:
    """Switch `model` from eager attention to `TREE_ATTENTION`. Raise InputError if that changes its outputs."""
    config = model.config.get_text_config()
    if unsupported_types := set(getattr(config, "layer_types", None) or ()) - SUPPORTED_LAYER_TYPES:
        raise create_unsupported_error(f"it has {min(unsupported_types)} layers")
    if getattr(config, "attn_temperature_tuning", False):  # depends on the index in the packed sequence
        raise create_unsupported_error("it sets attn_temperature_tuning")
    try:
        with suppress_warnings():
            expected = torch.stack([compute_head_input(model, prompt) for cells in PROBE_PROMPTS for prompt in cells])
            model.set_attn_implementation(TREE_ATTENTION)
            actual = TreeKVCache.prefill_prompts(model, PROBE_PROMPTS, 0)[1]
            is_close = are_states_close(actual, expected)
    except InputError, torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = f"its architecture, {config.model_type}, does not accept a custom attention"
        raise create_unsupported_error(cause) from error
    if not is_close:
        cause = f"its own forward pass in {model.dtype} gives other hidden states than the tree attention"
        raise create_unsupported_error(cause)


def compute_head_input(model: PreTrainedModel, prompt: list[int]) -> Tensor:
    """Return the vector that the model's own forward pass gives its output layer at the last token of `prompt`."""
    inputs: list[Tensor] = []
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        model(input_ids=torch.tensor([prompt], device=model.device), use_cache=False)
    return inputs[0][0, -1]


@torch.no_grad()
def check_training_logits(model: PreTrainedModel) -> None:
    """Raise InputError unless `compute_logits` gives the logits of `model`, which comes from `load_model`.

    Greedy decoding needs only the order of the logits, but sampling and the losses need their values.
    """
    inputs = {"input_ids": torch.tensor(PROBE_PROMPTS[0][:1], device=model.device), "use_cache": False}
    with suppress_warnings():
        model.set_attn_implementation("eager")
        expected = model(**inputs).logits.float()
        actual = compute_logits(model, model.base_model(**inputs).last_hidden_state).float()
        model.set_attn_implementation(TREE_ATTENTION)
    tolerance = FLOAT32_LOGIT_TOLERANCE if model.dtype == torch.float32 else HALF_LOGIT_TOLERANCE
    if not (actual.shape == expected.shape and (actual - expected).norm() <= tolerance * expected.norm()):
        raise InputError(
            f"sdlm cannot train a {model.config.model_type} model: it transforms its logits in a way that sdlm does "
            "not implement, so the losses would be wrong. Pass another --model."
        )


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Log only the errors of transformers."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
