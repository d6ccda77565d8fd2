"""Overlaps the host's preparation of a model's inputs with the device's work on earlier ones."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

PREFETCHED_BLOCKS = 8


@contextmanager
def prefetch_blocks[T](
    prepare_block: Callable[[Any], T], items: Sequence[Any] | NDArray[Any], block_size: int
) -> Iterator[Iterator[T]]:
    """Yield an iterator over `prepare_block` of each `block_size` of `items`. A thread computes them ahead."""
    blocks = [items[start : start + block_size] for start in range(0, len(items), block_size)]
    if len(blocks) < 2:
        yield map(prepare_block, blocks)
        return
    with ThreadPoolExecutor(1) as pool:
        yield pool.map(prepare_block, blocks, buffersize=PREFETCHED_BLOCKS)
