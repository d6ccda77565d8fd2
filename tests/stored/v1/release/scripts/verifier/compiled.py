"""How kernels are compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use, to run without the GIL."""
    folder = _cache_folder()
    # Numba reads this setting as it decorates. It goes back at once, because it is shared by the whole process.
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        return cast(Function, numba.njit(nogil=True, cache=folder is not None)(function))
    finally:
        numba.config.CACHE_DIR = previous


@cache
def _cache_folder() -> Path | None:
    """A writable folder named after this package's code, or None to compile on every run.

    Numba's own choice is beside the code, which may be inside a release, and it misses edits to a kernel's callees.
    """
    code = hashlib.sha256(__name__.encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        code.update(path.read_bytes())
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("sdlm"))
    folder = root / "verifier" / code.hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None
