"""Parallel and background work, in batches short enough to be cancelled at Ctrl-C."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from typing import Any

import numba
from numpy.typing import NDArray

THREAD_COUNT: int = numba.config.NUMBA_NUM_THREADS

# Rows per kernel call. A call cannot be interrupted, and between calls a thread may have to wait for the GIL.
BATCH_SIZE, SEARCH_BATCH_SIZE = 8192, 1024

_cancel_event: ContextVar[Event | None] = ContextVar("cancel_event", default=None)


class CancelledError(BaseException):
    """Ends a background task. It is no `Exception`, so that it is not reported as a fault of the file being read."""


@contextmanager
def run_in_background(task: Callable[[], object]) -> Iterator[None]:
    """Run `task` on another thread. When the block exits, `task` ends at its next `raise_if_cancelled`."""
    cancel_event = Event()
    with ThreadPoolExecutor(1, initializer=_cancel_event.set, initargs=(cancel_event,)) as executor:
        try:
            executor.submit(task)
            yield
        finally:
            cancel_event.set()


def raise_if_cancelled() -> None:
    if (cancel_event := _cancel_event.get()) and cancel_event.is_set():
        raise CancelledError


def run_in_batches(kernel: Callable[..., None], *arrays: NDArray[Any], batch_size: int = BATCH_SIZE) -> None:
    """Call `kernel` in parallel on slices of `batch_size` rows of `arrays`, which are its inputs and outputs."""
    starts = range(0, len(arrays[0]), batch_size)
    executor = ThreadPoolExecutor(THREAD_COUNT)
    try:
        for _ in executor.map(lambda start: kernel(*(array[start : start + batch_size] for array in arrays)), starts):
            raise_if_cancelled()
    finally:
        executor.shutdown(cancel_futures=True)
