"""From final hidden states to logits, for decoding and for the training losses."""

import torch
from torch import Tensor
from transformers import PreTrainedModel


def compute_logits(model: PreTrainedModel, hidden_states: Tensor) -> Tensor:
    """Return the logits for `hidden_states`, with the scaling or soft-capping that `model` applies after its head.

    Both are computed in float32, because in 16 bits they would round distinct logits to ties.
    """
    config = model.config.get_text_config()
    logits: Tensor = model.get_output_embeddings()(hidden_states)
    if divisor := getattr(config, "logits_scaling", None):  # Granite
        logits = logits.float() / divisor
    if multiplier := getattr(config, "logit_scale", None):  # Cohere
        logits = logits.float() * multiplier
    if soft_cap := getattr(config, "final_logit_softcapping", None):  # Gemma
        logits = torch.tanh(logits.float() / soft_cap) * soft_cap
    return logits
