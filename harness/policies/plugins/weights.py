"""Digests of the arrays and tensors that a user's policy holds in memory."""

import hashlib
from typing import Any

import numpy as np

MIN_CACHED_BYTES = 1 << 24  # a larger array is taken to be weights, which the probe does not change


class WeightHasher:
    """Hashes each model and large array once, however many snapshots include it."""

    def __init__(self) -> None:
        self.digests: dict[int, tuple[object, str]] = {}  # by id, with the object so that its id is not reused

    def hash_object(self, value: Any) -> str:
        """Return a digest of an array, of a model's `state_dict`, or of the arrays among an object's attributes."""
        if id(value) in self.digests:
            return self.digests[id(value)][1]
        if is_array(value):
            array = np.ascontiguousarray(convert_tensor(value) if hasattr(value, "detach") else value)
            content = repr(array.tolist()).encode() if array.dtype.hasobject else array.reshape(-1).view(np.uint8).data
            digest = f"{array.shape}{hashlib.sha256(content).hexdigest()}"
            if array.nbytes < MIN_CACHED_BYTES:
                return digest
        else:
            members = value.state_dict() if hasattr(type(value), "state_dict") else getattr(value, "__dict__", {})
            digest = "".join(map(self.hash_object, filter(is_array, members.values())))
        self.digests[id(value)] = value, digest
        return digest


def is_array(value: object) -> bool:
    return hasattr(type(value), "__array__")


def convert_tensor(tensor: Any) -> Any:
    """Return a torch tensor as a NumPy array. NumPy has no bfloat16, so narrow floats are viewed as integers."""
    import torch

    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and tensor.itemsize < 4:
        tensor = tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int8)
    return tensor.numpy()
