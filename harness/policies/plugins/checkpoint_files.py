"""The checkpoints that a directory stands for as the `--model` of a user's policy."""

import re
from pathlib import Path

from ...models.checkpoints import MARKER_FILES, find_checkpoints, get_external_record_paths, is_hidden
from .sources import WEIGHT_SUFFIXES

CHECKPOINT_SUFFIXES = {".pt", ".pth", ".ckpt", ".safetensors", ".npz", ".msgpack", ".eqx", *WEIGHT_SUFFIXES}
PARTIAL_CHECKPOINT = re.compile(r"^(optim|scheduler|scaler|rng|train(ing|er)?_(state|args))|\d-of-\d")


def find_user_checkpoints(name: str) -> list[str]:
    """Return the checkpoint directories under `name`, else the checkpoint files, else `[name]`.

    A directory with one file of weights is itself the checkpoint, unless `record_training` was called on that file.
    """
    root, directories = Path(name), find_checkpoints(name)
    if directories != [name] or not root.is_dir() or any((root / marker).exists() for marker in MARKER_FILES):
        return directories
    files = [path for path in root.rglob("*") if path.is_file() and not is_hidden(path, root)]
    recorded = {path for path in files if get_external_record_paths(path)[0].is_file()}
    weights = {
        path for path in files if path.suffix in CHECKPOINT_SUFFIXES and not PARTIAL_CHECKPOINT.search(path.name)
    }
    return [str(path) for path in sorted(recorded | weights)] if recorded or len(weights) > 1 else [name]
