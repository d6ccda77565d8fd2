"""Between ragged token sequences, their padded layout (G, C, T), and the packed layout (N,) that has no padding."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...models.padding import pad_rows
from ...models.runtime import upload_array
from .prompts import Prompts


@dataclass(frozen=True)
class Packing:
    mask: Tensor  # (G, C, T); False at padding
    indices: Tensor  # (N,): the index of each packed position in the flattened mask

    @staticmethod
    def from_mask(mask: NDArray[np.bool_], device: torch.device) -> Packing:
        """`mask` is on the host, because finding its indices on the device would wait for the device."""
        return Packing(upload_array(mask, device), upload_array(np.flatnonzero(mask), device))

    @cached_property
    def packed_indices(self) -> Tensor:
        """The inverse of `indices`, with shape (G, C, T) and -1 at padding."""
        return self.unpack_positions(torch.arange(1, len(self.indices) + 1, device=self.mask.device)) - 1

    def pack_positions(self, padded: Tensor) -> Tensor:
        """Convert (G, C, T, ...) to (N, ...) by dropping the padding."""
        flat = padded.flatten(0, 2)
        return flat if len(self.indices) == len(flat) else flat.index_select(0, self.indices)

    def unpack_positions(self, packed: Tensor) -> Tensor:
        """Convert (N, ...) to (G, C, T, ...), with zeros as padding."""
        padded_count = self.mask.numel()
        if len(self.indices) < padded_count:
            packed = packed.new_zeros(padded_count, *packed.shape[1:]).index_copy_(0, self.indices, packed)
        return packed.reshape(*self.mask.shape, *packed.shape[1:])


def create_branch_mask(sequences: Prompts) -> NDArray[np.bool_]:
    """Return the mask (G, C, 1) of one position for each of `sequences`, of which none is empty."""
    return pad_rows([[1] * len(branches) for branches in sequences])[:, :, None] > 0


def pack_tokens(sequences: Prompts, device: torch.device, pad_left: bool = True) -> tuple[Tensor, Packing]:
    """Return the token ids (N,) of the ragged `sequences`, and their packing. `pad_left` aligns their last tokens."""
    lengths = pad_rows([list(map(len, branches)) for branches in sequences])
    offsets = np.arange(lengths.max())
    mask = (offsets[::-1] if pad_left else offsets) < lengths[:, :, None]
    tokens = np.fromiter(chain.from_iterable(chain.from_iterable(sequences)), np.int64)
    return upload_array(tokens, device), Packing.from_mask(mask, device)
