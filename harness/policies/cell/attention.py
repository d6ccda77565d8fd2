"""Attention over a shared prefix and a branch, as differentiable operations. Shapes are as in `tree_attention`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .packing import Packing


class KeysAndValues(NamedTuple):
    """Of one layer."""

    keys: Tensor
    values: Tensor

    def to_float32(self) -> KeysAndValues:
        return KeysAndValues(self.keys.float(), self.values.float())

    def concatenate_positions(self, later: KeysAndValues) -> KeysAndValues:
        return KeysAndValues(*(torch.cat(pair, dim=-2) for pair in zip(self, later, strict=True)))


@dataclass(frozen=True)
class AttentionMasks:
    """What the new positions of one pass attend to, in every layer."""

    prefix: Tensor  # (G, P)
    branch: Tensor  # (G, C, T, L)
    queries: Packing
    dtype: torch.dtype

    @cached_property
    def biases(self) -> tuple[Tensor, Tensor]:
        """Both masks as 0 or a large negative value, which is finite so that no softmax gives NaN."""
        prefix, branch = (
            (~mask * (torch.finfo(self.dtype).min / 2)).to(self.dtype) for mask in (self.prefix, self.branch)
        )
        return prefix[:, None], branch[:, :, :, None]


def compute_plain_attention(
    query: Tensor, prefixes: KeysAndValues | None, branches: KeysAndValues, masks: AttentionMasks, dropout: float
) -> Tensor:
    """Return the output (N, H * Q, D) for the scaled `query` of the same shape."""
    (prefix_bias, branch_bias), length = masks.biases, masks.branch.shape[3]
    keys, values = (tensor[:, :, :, :length] for tensor in branches)
    queries = masks.queries.unpack_positions(query).unflatten(3, (len(keys), -1)).movedim(3, 0).contiguous()
    shape = *queries.shape[:-1], -1  # (H, G, C, T, Q, any)
    scores = (queries.flatten(3, 4) @ keys.mT).view(shape) + branch_bias
    if prefixes:
        prefix_scores = (queries.flatten(2, 4) @ prefixes.keys.mT).add_(prefix_bias).view(shape)
        scores = torch.cat([prefix_scores, scores], dim=-1)
    weights = torch.nn.functional.dropout(scores.softmax(dim=-1), dropout)
    prefix_weights, branch_weights = weights.split([masks.prefix.shape[1], length], dim=-1)
    output = (branch_weights.flatten(3, 4) @ values).view(shape)
    if prefixes:
        output = output + (prefix_weights.flatten(2, 4) @ prefixes.values).view(shape)
    return masks.queries.pack_positions(output.movedim(0, 3).flatten(3, 4))
