"""The selector's network: a backbone's last hidden state, a LayerNorm, and a linear layer with a class per variable."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...models.padding import pad_rows
from ...models.runtime import upload_array
from .checkpoint import BACKBONE_PREFIX, SelectorCheckpoint

PUBLISHED_CLASS_COUNT = 601


class SelectorHead(nn.Module):
    """Runs in float32 whatever the backbone's dtype, so that close logits do not round to a tie."""

    def __init__(self, hidden_size: int, class_count: int = PUBLISHED_CLASS_COUNT) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(hidden_size)
        self.head = nn.Linear(hidden_size, class_count)

    @classmethod
    def from_checkpoint(cls, checkpoint: SelectorCheckpoint) -> Self:
        head = cls(checkpoint.config.hidden_size, checkpoint.class_count)
        head.load_state_dict({key: checkpoint.tensors[key] for key in head.state_dict()})
        return head

    def forward(self, hidden_states: Tensor) -> Tensor:
        return cast(Tensor, self.head(self.norm(hidden_states.float())))


class SelectorNetwork(nn.Module):
    def __init__(self, backbone: PreTrainedModel, head: SelectorHead) -> None:
        """`backbone` is what `AutoModel` loads. A causal language model would add gigabytes of vocabulary logits."""
        super().__init__()
        self.backbone, self.head = backbone, head
        fuse_rms_norms(backbone)
        # Without a mask, transformers waits for the device to look for packed sequences. Qwen3 takes a prepared one.
        config = backbone.config
        is_plain_qwen = config.model_type == "qwen3" and set(config.layer_types) == {"full_attention"}
        self.attention_mask = (
            {"full_attention": None} if is_plain_qwen and config._attn_implementation == "sdpa" else None
        )

    @classmethod
    def from_checkpoint(cls, checkpoint: SelectorCheckpoint, dtype: str) -> Self:
        backbone = type(checkpoint.create_empty_backbone()).from_pretrained(
            None,
            config=checkpoint.config,
            state_dict=checkpoint.extract_tensors(BACKBONE_PREFIX),
            dtype=dtype,
            use_kernels=False,
        )
        return cls(backbone, SelectorHead.from_checkpoint(checkpoint))

    def forward(self, sequences: Sequence[Sequence[int]]) -> Tensor:
        """Return the logits, with shape (sequences, classes), for `sequences` of token ids."""
        return cast(Tensor, self.head(self.compute_last_states(sequences)))

    def compute_last_states(self, sequences: Sequence[Sequence[int]]) -> Tensor:
        """Return the backbone's hidden state at the last token of each of `sequences`.

        Padding is on the right, whatever the tokenizer's `padding_side`. No input token attends to it there, so no
        attention mask is needed, and attention takes its fast causal path.
        """
        lengths, device = np.array(list(map(len, sequences))), self.backbone.device
        input_ids = pad_rows(sequences)
        # In float32 a GPU has neither flash attention nor fast matrix products. The weights stay in float32.
        is_mixed = self.training and device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        with torch.autocast("cuda", torch.bfloat16) if is_mixed else nullcontext():
            outputs = self.backbone(
                input_ids=upload_array(input_ids, device), attention_mask=self.attention_mask, use_cache=False
            )
        last_indices = upload_array(np.arange(len(sequences)) * lengths.max() + lengths - 1, device)
        return cast(Tensor, outputs.last_hidden_state.flatten(0, 1)[last_indices])

    def save_checkpoint(self, directory: Path, tokenizer: PreTrainedTokenizerBase) -> None:
        self.backbone.config.save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        tensors = self.backbone.state_dict(prefix=BACKBONE_PREFIX) | self.head.state_dict()
        save_file(tensors, directory / "model.safetensors")


def fuse_rms_norms(backbone: nn.Module) -> None:
    """Replace each Qwen3RMSNorm, which makes eight passes over the activations, with torch's on the same weights."""
    for name, module in list(backbone.named_modules()):
        if type(module).__name__ == "Qwen3RMSNorm":
            fused_norm = nn.RMSNorm(len(module.weight), module.variance_epsilon)
            fused_norm.weight = module.weight
            backbone.set_submodule(name, fused_norm)
