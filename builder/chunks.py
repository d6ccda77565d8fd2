"""Concatenation of columns that are too large to hold in memory twice."""

import numpy as np
from numpy.typing import NDArray


def concatenate_and_clear[T: np.generic](chunks: list[NDArray[T]]) -> NDArray[T]:
    """Return the concatenation of `chunks`, removing each chunk from the list, and so freeing it, once it is copied."""
    end = sum(map(len, chunks))
    column = np.empty((end, *chunks[0].shape[1:]), chunks[0].dtype)
    while chunks:
        chunk = chunks.pop()
        column[end - len(chunk) : end] = chunk
        end -= len(chunk)
    return column
