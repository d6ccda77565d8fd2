"""The model that selector training starts from: a selector checkpoint, a language model, or random weights."""

import torch
from transformers import AutoModel, PreTrainedTokenizerBase

from ...api.task import Settings
from ...models.files import translate_load_errors
from ...models.language_model import LanguageModel
from ...policies.selector.checkpoint import has_selector_weights, read_checkpoint
from ...policies.selector.network import SelectorHead, SelectorNetwork
from ...policies.selector.source import SelectorSource, locate_checkpoint
from ..config import SCRATCH, SelectorSettings
from .scratch_model import create_scratch_network, create_scratch_tokenizer

type ModelSource = SelectorSource | LanguageModel | None  # None for a model from scratch


def find_initial_model(name: str) -> ModelSource:
    if name == SCRATCH:
        return None
    if has_selector_weights(locate_checkpoint(name)):
        return SelectorSource.from_name(name)
    return LanguageModel.from_name(name, trust_remote_code=False)


def identify_initial_model(source: ModelSource) -> str | Settings:
    """Return the value of `model` in training.json."""
    if isinstance(source, SelectorSource):
        return source.compute_settings()
    return source.digest if source else SCRATCH


def load_initial_model(
    source: ModelSource, settings: SelectorSettings
) -> tuple[SelectorNetwork, PreTrainedTokenizerBase]:
    """Return the network in float32, and its tokenizer. A selector keeps its head; a language model gets a new one."""
    if source is None:
        return create_scratch_network(settings), create_scratch_tokenizer()
    if isinstance(source, SelectorSource):
        checkpoint = read_checkpoint(source)
        return SelectorNetwork.from_checkpoint(checkpoint, "float32"), checkpoint.tokenizer
    with translate_load_errors(source.directory):
        backbone, loading_info = AutoModel.from_pretrained(
            source.directory, dtype=torch.float32, use_safetensors=True, use_kernels=False, output_loading_info=True
        )
        if loading_info["missing_keys"]:
            raise ValueError(f"it has no weights for {min(loading_info['missing_keys'])}")
    return SelectorNetwork(backbone, SelectorHead(backbone.config.hidden_size)), source.load_tokenizer()
