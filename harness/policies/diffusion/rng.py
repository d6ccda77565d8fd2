"""`sdlm.sudoku.rng` for tensors, so that decoding draws its keyed random numbers on the device.

Keys are int64 tensors with the bits of the uint64 keys, since torch has no arithmetic on uint64.
"""

import numpy as np
import torch
from torch import Tensor

from sdlm.sudoku.rng import Keys

from ...models.runtime import upload_array


def upload_keys(keys: Keys, device: torch.device) -> Tensor:
    return upload_array(keys.astype(np.int64), device)


def shift_right(bits: Tensor, count: int) -> Tensor:
    """Shift zeros in, where `>>` would repeat the sign bit."""
    return bits >> count & (1 << 64 - count) - 1


def mix_bits(keys: Tensor) -> Tensor:
    keys = keys + (0x9E3779B97F4A7C15 - 2**64)
    keys = (keys ^ shift_right(keys, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    keys = (keys ^ shift_right(keys, 27)) * (0x94D049BB133111EB - 2**64)
    return keys ^ shift_right(keys, 31)


def draw_bits(keys: Tensor, size: int) -> Tensor:
    return mix_bits(keys[..., None] ^ mix_bits(torch.arange(size, device=keys.device)))


def sample_uniform(keys: Tensor, size: int) -> Tensor:
    """Return `size` float64 numbers in (0, 1) for each of `keys`, along a new last axis."""
    return (shift_right(draw_bits(keys, size), 12).double() + 0.5) / 2**52


def sample_normal(keys: Tensor, size: int) -> Tensor:
    """Return `size` standard normal float32 numbers for each of `keys`, along a new first axis (Box-Muller)."""
    bits = mix_bits(keys + torch.arange(size, device=keys.device)[:, None])
    radial, angular = (((bits >> shift & 2**23 - 1).float() + 0.5) / 2**23 for shift in (0, 32))
    return (-2 * radial.log()).sqrt() * (2 * torch.pi * angular).cos()
