"""Splits the prompts of many grids into batches whose KV cache has a bounded size."""

from collections.abc import Iterable, Iterator
from itertools import batched
from os.path import commonprefix
from typing import NamedTuple

from .prompts import GridPrompts, Prompts


class TreeShape(NamedTuple):
    prefix_length: int
    branch_count: int
    branch_length: int

    @property
    def token_count(self) -> int:
        return self.prefix_length + self.branch_count * self.branch_length


def find_prefix_length(cells: GridPrompts) -> int:
    """Return the length of the common prefix of `cells`, leaving each at least one token of its own."""
    return min(len(commonprefix(cells)), min(map(len, cells), default=1) - 1)


def split_batches(prompts: Iterable[GridPrompts], reserved_tokens: int, batch_tokens: int) -> Iterator[Prompts]:
    """Yield runs of `prompts` whose padded trees fit in `batch_tokens`, with `reserved_tokens` after each prompt.

    A grid that does not fit is split.
    """
    batch: Prompts = []
    padded_shape = TreeShape(0, 0, 0)
    for cells in filter(None, prompts):
        prefix_length = find_prefix_length(cells)
        branch_length = max(map(len, cells)) - prefix_length + reserved_tokens
        max_branch_count = max((batch_tokens - prefix_length) // branch_length, 1)
        for branches in batched(cells, max_branch_count, strict=False):
            shape = TreeShape(prefix_length, len(branches), branch_length)
            padded_shape = TreeShape(*map(max, padded_shape, shape, strict=True))
            if batch and (len(batch) + 1) * padded_shape.token_count > batch_tokens:
                yield batch
                batch, padded_shape = [], shape
            batch.append(list(branches))
    if batch:
        yield batch
