"""Ctrl-C and a closed pipe."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from threading import Event

import pytest

from sdlm.verifier import release, runner, threads, verify

PROJECT_ROOT = Path(__file__).parents[2]

INTERRUPTED_SCRIPT = """
import runpy, signal
from sdlm.verifier import runner
runner.run_checks = lambda release: signal.raise_signal(signal.SIGINT)
runpy.run_module("sdlm.verifier", run_name="__main__")
"""


def test_sigint_terminates_the_process_without_output(small_release):
    result = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_SCRIPT, small_release], cwd=PROJECT_ROOT, capture_output=True
    )
    assert (result.returncode, result.stdout, result.stderr) == (-signal.SIGINT, b"", b"")


def test_keyboard_interrupt_cancels_the_background_task(small_release, monkeypatch):
    started, ended = Event(), Event()

    def read_until_cancelled(*_):
        started.set()
        try:
            while True:
                threads.raise_if_cancelled()
        finally:
            ended.set()

    def raise_interrupt(*_):
        started.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(release, "read_pool", read_until_cancelled)
    monkeypatch.setattr(runner, "_run_check", raise_interrupt)
    monkeypatch.setattr(runner, "THREAD_COUNT", 2)
    with pytest.raises(KeyboardInterrupt):
        verify(small_release)
    assert ended.is_set()


def test_closed_pipe_prints_no_traceback(small_release):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "sdlm.verifier", small_release]
    with os.fdopen(write_descriptor) as pipe:
        result = subprocess.run(command, cwd=PROJECT_ROOT, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"")
