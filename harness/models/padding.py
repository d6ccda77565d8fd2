"""From ragged rows of integers, such as token ids, to a matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def pad_rows(rows: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    """Return the ragged `rows` as a matrix, with zeros after the end of each."""
    padded = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row
    return padded
