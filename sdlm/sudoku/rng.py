"""Random numbers that are a pure function of a key, independent of batch size, thread count and NumPy version."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from .jit import jit_inline

type Keys = NDArray[np.uint64]


@jit_inline
def mix_bits(keys: Keys) -> Keys:
    """Apply one SplitMix64 step to `keys`."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)


def create_keys(name: str, indices: range) -> Keys:
    """Return a key for each of `indices`, independent of the keys for any other `name`."""
    return derive_keys(mix_bits(np.arange(indices.start, indices.stop, dtype=np.uint64)), name)


def derive_keys(keys: Keys, purpose: str) -> Keys:
    """Return a key for each of `keys`, independent of the keys for any other `purpose`."""
    return mix_bits(keys ^ np.uint64(int.from_bytes(hashlib.sha256(purpose.encode()).digest()[:8])))


def draw_bits(keys: Keys, size: int) -> Keys:
    """Return `size` random 64-bit words for each of `keys`, along a new last axis. They can be used as keys."""
    return mix_bits(keys[..., None] ^ mix_bits(np.arange(size, dtype=np.uint64)))


def sample_integers(keys: Keys, bound: int | NDArray[np.uint8]) -> NDArray[np.intp]:
    """Return an integer in `range(bound)` for each of `keys`."""
    return (keys % np.asarray(bound, np.uint64)).astype(np.intp)


def sample_permutations(keys: Keys, size: int) -> NDArray[np.uint8]:
    """Return a permutation of `range(size)` for each of `keys`."""
    bits_and_indices = draw_bits(keys, size) << np.uint64(8) | np.arange(size, dtype=np.uint64)
    return np.sort(bits_and_indices).astype(np.uint8)
