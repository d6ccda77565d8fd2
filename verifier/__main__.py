"""`python RELEASE/scripts/verifier` verifies the release that contains this directory, without sdlm."""

import importlib
import signal
import sys
from contextlib import suppress
from pathlib import Path


def run_standalone() -> None:
    """Import this directory as a top-level package and run its command on the enclosing release."""
    package_directory = Path(__file__).resolve().parent

    # Python wrote this file's bytecode before running it, and verification must not modify the release.
    sys.dont_write_bytecode = True
    with suppress(OSError):
        (package_directory / "__pycache__" / f"__main__.{sys.implementation.cache_tag}.pyc").unlink()
        (package_directory / "__pycache__").rmdir()

    sys.path[0] = str(package_directory.parent)
    command = importlib.import_module(f"{package_directory.name}.cli").verify
    command(prog_name=f"python {sys.argv[0]}", default_map={"release": str(package_directory.parent.parent)})


if __name__ == "__main__":
    # There is nothing to clean up, and Python's SIGINT handler would wait for kernels and the compiler.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if __package__:
        from .cli import verify

        verify()
    else:
        run_standalone()
