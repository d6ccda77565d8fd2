"""Locates a model's files and identifies them by content hash."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from sdlm.documents import read_document
from sdlm.errors import InputError
from sdlm.hub import download_snapshot, is_repository_id
from sdlm.release import hash_file

from ..api.options import Options

METADATA_PATTERNS = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py", "*.npy")
# The files that can change a model's answers. A license, a log or an optimizer state cannot.
HASHED_PATTERNS = ("*.safetensors", "*.safetensors.index.json", "*.py", "*config.json", "sdlm.json", "trained_on.npy")
TOKENIZER_PATTERNS = ("tokenizer*", "vocab*", "merges.txt", "*_tokens*.json", "chat_template*")
DEFAULT_CHAT_TEMPLATE = "additional_chat_templates/default.jinja"  # overrides all others; sdlm uses no named template
VOCABULARY_PATTERNS = ("tokenizer.json", "vocab.*", "*.model", "*.tiktoken", "tekken.json")
WEIGHT_PATTERNS = ("*.safetensors", "pytorch_model.bin", "pytorch_model-*-of-*.bin")  # in order of precedence
# The weights of the published curriculum's `residual`, `fixed_slots` and `latent_seeds` modes.
LATENT_STATE_PATTERN = "*latent*.pt"
LARGE_FILE_BYTES = 1 << 28  # the hash of a larger file is cached


def locate_model(name: str, weights: tuple[str, ...] = ("*.safetensors",)) -> Path:
    """Return the local path of `name`, downloading it if it is `owner/repository[/subdirectory]` on the Hub.

    `weights` has the glob patterns of the weight files to download.
    """
    if Path(name).exists():
        return Path(name)
    parts = name.strip("/").split("/")
    repository, prefix = "/".join(parts[:2]), "".join(f"{part}/" for part in parts[2:])
    if name.startswith("/") or not is_repository_id(repository) or Path(parts[0]).is_dir():
        raise InputError(f"{name} does not exist. Pass a directory, or a Hub repository as owner/name.")
    patterns = (*METADATA_PATTERNS, LATENT_STATE_PATTERN, *weights)
    # `*` also matches slashes. Of the files in subdirectories, only additional chat templates belong to this model.
    nested = ["*/*", "chat_template.jinja", *(pattern for pattern in patterns if pattern != "*.jinja")]
    included = [prefix + pattern for pattern in patterns]
    excluded = [f"{prefix}*/{pattern}" for pattern in nested]
    directory = download_snapshot(repository, "model", included, ignore_patterns=excluded) / prefix
    if not directory.is_dir():
        raise InputError(f"{repository} has no model files in {prefix or 'its root'}. Pass the model's subdirectory.")
    return directory


def resolve_model_path(name: str) -> str:
    """Return `name` as an absolute path if it is local, so that it is valid from any working directory."""
    return str(Path(name).absolute()) if Path(name).exists() else name


def get_display_name(name: str) -> str:
    """Return a path or Hub id as tables show it: from a training run's name on, and never as an absolute path."""
    path = Path(name.rpartition("checkpoints/")[2] or name)
    if path.is_absolute():
        return str(path.relative_to(Path.cwd())) if Path.cwd() in path.parents else path.name
    return str(path)


def hash_model_files(directory: Path) -> str:
    """Return a digest of the files in `directory` that can change the model's answers."""
    files = {file for pattern in HASHED_PATTERNS for file in directory.glob(pattern)}
    for index_file in directory.glob("*.safetensors.index.json"):  # shards can be in subdirectories
        files |= {directory / name for name in read_json(index_file).get("weight_map", {}).values()}
    return hash_file_set(directory, files | find_tokenizer_files(directory) | set(find_weight_files(directory)))


def find_weight_files(directory: Path) -> list[Path]:
    """Return the files that match the first of `WEIGHT_PATTERNS` that has a match."""
    return next(filter(None, (sorted(directory.glob(pattern)) for pattern in WEIGHT_PATTERNS)), [])


def find_tokenizer_files(directory: Path) -> set[Path]:
    """Return the tokenizer's files in `directory`. A tokenizer.json supersedes the other vocabulary formats."""
    vocabularies = () if (directory / "tokenizer.json").exists() else VOCABULARY_PATTERNS
    patterns = (*TOKENIZER_PATTERNS, DEFAULT_CHAT_TEMPLATE, *vocabularies)
    return {file for pattern in patterns for file in directory.glob(pattern) if file.is_file()}


def has_vocabulary(directory: Path) -> bool:
    return any(file for pattern in VOCABULARY_PATTERNS for file in directory.glob(pattern))


def hash_all_files(path: Path) -> str:
    """Return a digest of the file `path`, or of every non-hidden file under it, for a model of unknown format."""
    if path.is_file():
        return hash_model_file(path)
    return hash_file_set(
        path, {file for file in path.rglob("*") if "/." not in f"/{file.relative_to(path).as_posix()}"}
    )


def hash_file_set(directory: Path, files: set[Path]) -> str:
    """Return a digest of the read_directory_files of `files` and of their paths relative to `directory`."""
    hashes = sorted((file.relative_to(directory).as_posix(), hash_model_file(file)) for file in files if file.is_file())
    return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()


def hash_model_file(file: Path) -> str:
    """Return the SHA-256 of `file`.

    The Hub's cache names a large file `<repository>/blobs/<SHA-256>`, which saves reading gigabytes. With Xet that is a
    symlink to `blobs/<xx>/<Xet hash>`, which is a different hash function, so symlinks are followed one at a time.
    """
    blob = file.parent.resolve() / file.name
    if blob.match("models--*/blobs/*") and re.fullmatch("[0-9a-f]{64}", blob.name):
        return blob.name
    if blob.is_symlink():
        return hash_model_file(blob.parent / blob.readlink())
    stat = blob.stat()
    if stat.st_size > LARGE_FILE_BYTES:
        return hash_file_cached(blob, stat.st_ctime_ns, stat.st_size)
    return hash_file(blob)


@cache
def hash_file_cached(file: Path, ctime_ns: int, size: int) -> str:
    """Hash a sweep's base model once, not once for each adapter. `ctime_ns` and `size` invalidate the cache."""
    return hash_file(file)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return read_document(path)
    except FileNotFoundError as error:
        raise InputError(f"{path.parent} has no {path.name}. Pass the directory that contains it.") from error
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}. Restore the file.") from error


@contextmanager
def translate_load_errors(path: Path) -> Iterator[None]:
    """Convert any exception that is raised while loading `path` into a one-line InputError."""
    try:
        yield
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise InputError(f"Could not load {path}: {cause}.") from error


def resolve_path_options(options: Options, *path_names: str) -> Options:
    """Return `options` with an absolute path for each of `path_names` that is local. `default` is a built-in prompt."""
    return {
        name: resolve_model_path(value) if name in path_names and value != "default" else value
        for name, value in options.items()
    }
