"""The versions of sdlm's own code and of its libraries. Stored answers are reused only under equal versions."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

import sdlm

LIBRARIES = ("numpy", "numba", "pyarrow", "torch", "transformers", "tokenizers", "peft", "vllm", "python-sat")
PACKAGES_WITHOUT_EFFECT_ON_SCORES = ("training", "reports")


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of sdlm and of the installed `LIBRARIES`, and under `code` a hash of sdlm's source."""
    libraries = {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}
    return {"sdlm": sdlm.__version__, "code": hash_scoring_code(), **libraries}


def hash_scoring_code() -> str:
    """Return a hash of every module that can affect an answer or a score, since `__version__` misses a git pull."""
    shared, harness = Path(sdlm.__file__).parent, Path(__file__).parent.parent
    paths = [path for pattern in ("*.py", "sudoku/*.py", "puzzles/*.py") for path in sorted(shared.glob(pattern))]
    paths += [
        path
        for path in sorted(harness.rglob("*.py"))
        if path.relative_to(harness).parts[0] not in PACKAGES_WITHOUT_EFFECT_ON_SCORES
    ]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()[:16]
