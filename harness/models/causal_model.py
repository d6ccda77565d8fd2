"""Loads a causal language model and its adapter with transformers."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.utils import logging

from .adapters import resize_embeddings
from .files import translate_load_errors
from .runtime import Runtime


def load_causal_model(
    model_directory: Path, adapter_directory: Path | None, runtime: Runtime, attention: str | None = None
) -> PreTrainedModel:
    """Return the model in evaluation mode, with the adapter applied. `attention` is its `attn_implementation`."""
    logging.disable_progress_bar()
    with translate_load_errors(model_directory):
        model, loading_info = AutoModelForCausalLM.from_pretrained(
            model_directory,
            dtype=getattr(torch, runtime.dtype),
            attn_implementation=attention,
            use_safetensors=True,
            use_kernels=False,  # by default transformers may download and run kernels from the Hub
            trust_remote_code=runtime.trust_remote_code,
            output_loading_info=True,
        )
        if loading_info["missing_keys"]:
            raise ValueError(f"it has no weights for {min(loading_info['missing_keys'])}")
    if adapter_directory:
        model = apply_adapter(model, adapter_directory, runtime.dtype)
    return model.to(runtime.device).eval()


def apply_adapter(model: PreTrainedModel, adapter_directory: Path, dtype: str) -> PreTrainedModel:
    """Return `model` with the adapter merged into its weights, or as float32 layers if merging would be inexact."""
    from peft import PeftModel

    resize_embeddings(model, adapter_directory)
    with translate_load_errors(adapter_directory):
        peft_model = PeftModel.from_pretrained(model, str(adapter_directory), torch_device="cpu")
    # Merging is faster, but in 16 bits it would round a small update to zero. It would also apply an update of either
    # tied embedding to both, and it cannot add a bias to a layer that has none.
    embeddings = model.get_input_embeddings(), model.get_output_embeddings()
    adapts_embedding = any(hasattr(embedding, "base_layer") for embedding in embeddings)
    if dtype != "float32" or adapts_embedding or peft_model.active_peft_config.lora_bias:
        return peft_model.get_base_model()
    return peft_model.merge_and_unload()
