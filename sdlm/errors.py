"""User-facing errors."""

import sys
from importlib.util import find_spec

EXTRAS_WITHOUT_PYTHON_3_15_BUILD = ("vllm", "ray")


class InputError(ValueError):
    """Bad usage or input. The message names the cause, the location and the remedy. The exit status is 2."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise InputError with the install command for `extra` if any of `modules` is not installed."""
    missing_module = next((module for module in modules if find_spec(module) is None), None)
    if missing_module is None:
        return
    if extra in EXTRAS_WITHOUT_PYTHON_3_15_BUILD and sys.version_info >= (3, 15):
        raise InputError(
            f"This needs {missing_module}, which has no build for Python 3.15 or later. In a checkout of sdlm, create "
            "a Python 3.14 environment: pip install uv && uv venv --python 3.14 .venv-3.14 && "
            f'. .venv-3.14/bin/activate && uv pip install ".[{extra}]"'
        )
    raise InputError(f'This needs {missing_module}. In a checkout of sdlm, run: pip install ".[{extra}]"')
