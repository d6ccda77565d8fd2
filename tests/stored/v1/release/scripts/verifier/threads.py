"""Work on other threads, in steps short enough to stop at Ctrl-C."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from typing import Any

import numba
from numpy.typing import NDArray

THREADS: int = numba.config.NUMBA_NUM_THREADS

# Rows in one call of a kernel, which cannot be interrupted. Between calls, a thread may have to wait for the GIL.
STEP, SEARCH_STEP = 8192, 1024

_unwanted: ContextVar[Event | None] = ContextVar("unwanted", default=None)


class Abandoned(BaseException):
    """Ends background work. Like `KeyboardInterrupt`, it must not be taken for a fault of the file being read."""


@contextmanager
def in_background(work: Callable[[], object]) -> Iterator[None]:
    """Run `work` beside the block. When the block ends, so does `work`, at its next `checkpoint`."""
    unwanted = Event()
    with ThreadPoolExecutor(1, initializer=_unwanted.set, initargs=(unwanted,)) as beside:
        try:
            beside.submit(work)
            yield
        finally:
            unwanted.set()


def checkpoint() -> None:
    if (unwanted := _unwanted.get()) and unwanted.is_set():
        raise Abandoned


def across_rows(batch: Callable[..., None], *columns: NDArray[Any], step: int = STEP) -> None:
    """Call `batch` on matching slices of `columns`, some of which it fills, on all threads."""
    starts = range(0, len(columns[0]), step)
    threads = ThreadPoolExecutor(THREADS)
    try:
        for _ in threads.map(lambda at: batch(*(column[at : at + step] for column in columns)), starts):
            checkpoint()
    finally:
        threads.shutdown(cancel_futures=True)
