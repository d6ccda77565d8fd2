"""Process-wide handling of Ctrl-C.

Python raises KeyboardInterrupt only between bytecodes, so a compiled kernel, a large matrix product or a compiler
delays it. A watchdog thread therefore terminates the process if it is still running after a grace period. That is safe
because all of sdlm's writes are atomic.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

INTERRUPTED_EXIT_STATUS = 130
GRACE_PERIOD_SECONDS = 1.0
STDERR_DESCRIPTOR = 2
SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides the cursor


def install_interrupt_handler() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores Ctrl-C
        read_descriptor, write_descriptor = os.pipe()
        os.set_blocking(write_descriptor, False)
        signal.set_wakeup_fd(write_descriptor, warn_on_full_buffer=False)
        signal.signal(signal.SIGINT, handle_interrupt)
        threading.Thread(target=run_watchdog, args=(read_descriptor,), name="watchdog", daemon=True).start()


@contextmanager
def use_default_interrupt_handler() -> Iterator[None]:
    """Let SIGINT kill the process during a call that blocks even the watchdog. No effect when sdlm is a library."""
    is_installed = signal.getsignal(signal.SIGINT) is handle_interrupt
    try:
        if is_installed:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        yield
    finally:
        if is_installed:
            signal.signal(signal.SIGINT, handle_interrupt)


def handle_interrupt(*_: object) -> NoReturn:
    """Raise KeyboardInterrupt, and silence the traceback of a library that prints it or converts it to an error."""
    sys.unraisablehook = lambda _: None
    sys.excepthook = lambda *_: terminate_process()
    raise KeyboardInterrupt


def run_watchdog(wakeup_descriptor: int) -> None:
    """Wait for SIGINT on `wakeup_descriptor`, then terminate the process after the grace period."""
    while os.read(wakeup_descriptor, 1)[0] != signal.SIGINT:
        pass
    time.sleep(GRACE_PERIOD_SECONDS)
    terminate_process()


def terminate_process() -> NoReturn:
    if os.isatty(STDERR_DESCRIPTOR):
        os.write(STDERR_DESCRIPTOR, SHOW_CURSOR)
    os._exit(INTERRUPTED_EXIT_STATUS)
