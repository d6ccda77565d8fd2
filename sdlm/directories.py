"""The per-user directories that persist between commands."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return the directory for reproducible files: compiled kernels and generated pools."""
    return Path(os.environ.get("SDLM_CACHE_DIR") or platformdirs.user_cache_dir("sdlm"))


def get_data_directory() -> Path:
    """Return the directory for the ledgers, which cannot be reproduced."""
    return Path(os.environ.get("SDLM_DATA_DIR") or platformdirs.user_data_dir("sdlm"))
