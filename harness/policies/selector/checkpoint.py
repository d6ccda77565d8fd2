"""A selector's checkpoint, in the published key layout: `base.model.*` for the backbone, `norm.*` and `head.*`.

Those that sdlm writes differ only in using safetensors and in omitting `base.lm_head.weight`, which is never used.
"""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import (
    AutoConfig,
    AutoModel,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from sdlm.errors import InputError

from ...models.files import find_weight_files
from .source import SelectorSource

BACKBONE_PREFIX = "base.model."
LM_HEAD_KEY = "base.lm_head.weight"

type StateDict = dict[str, torch.Tensor]


@dataclass(frozen=True)
class SelectorCheckpoint:
    config: PreTrainedConfig  # of the backbone
    tokenizer: PreTrainedTokenizerBase
    tensors: StateDict

    @property
    def class_count(self) -> int:
        return len(self.tensors["head.weight"])

    def extract_tensors(self, prefix: str) -> StateDict:
        """Return the tensors whose keys start with `prefix`, with that prefix removed."""
        return {key.removeprefix(prefix): tensor for key, tensor in self.tensors.items() if key.startswith(prefix)}

    def create_empty_backbone(self) -> PreTrainedModel:
        with torch.device("meta"):
            return AutoModel.from_config(self.config)


def read_checkpoint(source: SelectorSource, trust_remote_code: bool = False) -> SelectorCheckpoint:
    """Return the config, tokenizer and weights at `source`. Raise InputError if any is missing or inconsistent."""
    directory = source.directory
    tensors = read_tensors(directory)
    if "head.weight" not in tensors or tensors["head.weight"].ndim != 2:
        raise InputError(f"{directory} has no head.weight, so it is not a selector. Pass a selector as --model.")
    try:
        config = AutoConfig.from_pretrained(source.config_directory, trust_remote_code=trust_remote_code)
        tokenizer = AutoTokenizer.from_pretrained(source.tokenizer_directory, trust_remote_code=trust_remote_code)
        if not tokenizer("0", add_special_tokens=False)["input_ids"]:  # without files, transformers builds an empty one
            raise ValueError("the tokenizer has no vocabulary")
    except (OSError, ValueError) as error:
        raise InputError(
            f"The config.json or tokenizer of {directory} cannot be loaded: {str(error).strip().splitlines()[0]}. "
            "Copy them from the backbone, such as Qwen/Qwen3-0.6B, into the directory with the weights."
        ) from error
    checkpoint = SelectorCheckpoint(config, tokenizer, tensors)
    check_shapes(checkpoint, directory)
    return checkpoint


def has_selector_weights(directory: Path) -> bool:
    return any(key.startswith(BACKBONE_PREFIX) for key in read_tensors(directory))


def read_tensors(directory: Path) -> StateDict:
    tensors: StateDict = {}
    for path in find_weight_files(directory):
        try:
            shard = torch.load(path, "cpu", weights_only=True) if path.suffix == ".bin" else load_file(path)
            tensors |= {str(key): tensor.detach() for key, tensor in shard.items() if key != LM_HEAD_KEY}
        except Exception as error:  # a damaged file can raise almost any exception
            raise InputError(f"{path} is damaged, or contains objects other than tensors. Restore it.") from error
    return tensors


def check_shapes(checkpoint: SelectorCheckpoint, directory: Path) -> None:
    """Raise InputError unless the tensors of `checkpoint` are exactly those that its config implies.

    A backend would initialize a missing weight randomly, and the scores would look like those of a weak model.
    """
    hidden_size, class_count = checkpoint.config.hidden_size, checkpoint.class_count
    backbone_tensors = checkpoint.create_empty_backbone().state_dict(prefix=BACKBONE_PREFIX)
    expected = {key: tuple(tensor.shape) for key, tensor in backbone_tensors.items()}
    expected |= {"norm.weight": (hidden_size,), "norm.bias": (hidden_size,)}
    expected |= {"head.weight": (class_count, hidden_size), "head.bias": (class_count,)}
    actual = {key: tuple(tensor.shape) for key, tensor in checkpoint.tensors.items()}
    for key in sorted(expected | actual):
        if expected.get(key) != actual.get(key):
            raise InputError(
                f"The weights in {directory} do not match config.json: {key} is {actual.get(key, 'absent')} and should "
                f"be {expected.get(key, 'absent')}. Copy the trained backbone's config.json into that directory."
            )
