"""`python RELEASE/scripts/verifier` verifies the release that holds this folder, and needs no sdlm."""

import importlib
import signal
import sys
from contextlib import suppress
from pathlib import Path


def run_as_folder() -> None:
    here = Path(__file__).resolve().parent

    # Python wrote this file's bytecode before running it, and a release must be left as it was found.
    sys.dont_write_bytecode = True
    with suppress(OSError):
        (here / "__pycache__" / f"__main__.{sys.implementation.cache_tag}.pyc").unlink()
        (here / "__pycache__").rmdir()

    sys.path[0] = str(here.parent)
    command = importlib.import_module(f"{here.name}.cli").verify
    command(prog_name=f"python {sys.argv[0]}", default_map={"release": str(here.parent.parent)})


if __name__ == "__main__":
    # The verifier has nothing to clean up, and Python's own handler would wait for kernels and the compiler.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if __package__:
        from .cli import verify

        verify()
    else:
        run_as_folder()
