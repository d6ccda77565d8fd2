"""Finds the inputs in a directory. A file that could hold puzzles is returned or named in an error, never skipped."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.hub import download_snapshot
from sdlm.release import MANIFEST, SPLITS, get_split_path
from sdlm.streams import translate_read_errors

from .arrays import is_hrm_companion
from .tables import is_puzzle_file

IGNORED_PATTERNS = (  # documents, code, images, model weights and solver output
    *("readme*", "license*", "licence*", "*model*.bin", "*model*.safetensors", "weights.bin"),
    *(f"*.{extension}" for extension in ("md", "rst", "pdf", "html", "tex", "log", "py", "pyc", "ipynb", "sh")),
    *(f"*.{extension}" for extension in ("png", "jpg", "jpeg", "gif", "svg", "sol", "drat", "lrat", "icnf")),
)
MAX_INSPECTED_BYTES = 1 << 20
DATA_PATTERN = re.compile(rb"\0|p\s++cnf\s|(?:[0-9._xX*?-](?:e\+)?[^0-9A-Za-z._*?-]*+){81}")  # binary, DIMACS or cells
SHARD_PATTERN = re.compile(r"(?<=-)[0-9]{5}-of-([0-9]{5})(?:-[0-9a-f]+)?(?=\.[^/]*$)")
SPLIT_PATTERN = re.compile(r"(?<![a-z])(?:test_ood_confirm|train|test|(?:validation|valid|val|dev)(?![a-z]))")
SPLIT_PATHS = [get_split_path(split) for split in SPLITS]


class PuzzleInput(NamedTuple):
    """One file, or the shards of one split."""

    name: str  # for reports and error messages
    paths: list[Path]
    split: str | None = None  # according to its path


def find_inputs(path: Path, name: str) -> list[PuzzleInput]:
    """Return the file `path`, or the inputs in the directory `path`, called `name`. A release gives only `data/`."""
    if not path.is_dir():
        return [PuzzleInput(name, [path])]
    file_names = (
        [f"data/{file}" for file in list_puzzle_files(path / "data")] if is_release(path) else list_puzzle_files(path)
    )
    if not file_names:
        raise InputError(f"{name} contains no puzzle files. docs/puzzle-files.md lists the formats that sdlm reads.")
    shards_by_pattern = defaultdict(list)
    for file in sorted(file_names, key=lambda file: [*SPLIT_PATHS, file].index(file)):
        shards_by_pattern[SHARD_PATTERN.sub("*", file)].append(file)
    inputs = []
    for pattern, shards in shards_by_pattern.items():
        input_name = (Path(name) / (pattern if len(shards) > 1 else shards[0])).as_posix()
        if (match := SHARD_PATTERN.search(shards[0])) and int(match[1]) != len(shards):
            print_notice(f"{input_name}: found {len(shards):,} shards, but their names declare {int(match[1]):,}.")
        inputs.append(PuzzleInput(input_name, [path / shard for shard in shards], infer_split(path, shards[0])))
    return inputs


def infer_split(directory: Path, file_name: str) -> str | None:
    """Return the split that the file's name contains or, failing that, that a directory up to `directory` is named."""
    *parents, name = directory.resolve().name.lower(), *PurePosixPath(file_name.lower()).parts
    words = SPLIT_PATTERN.findall(name) or list(filter(SPLIT_PATTERN.fullmatch, parents))[-1:]
    splits = {word if word in SPLITS else "validation" for word in words}
    return splits.pop() if len(splits) == 1 else None


def is_release(directory: Path) -> bool:
    """Return whether `directory` has all four splits, or a manifest and at least one."""
    has_split = [(directory / name).exists() for name in SPLIT_PATHS]
    return all(has_split) or (any(has_split) and (directory / MANIFEST).exists())


def download_dataset(repo_id: str) -> Path:
    """Return a snapshot of the files of `repo_id` that could hold puzzles. For a release it omits the large `raw/`."""
    ignored = [prefix + case for name in IGNORED_PATTERNS for case in (name, name.upper()) for prefix in ("", "*/")]
    directory = download_snapshot(repo_id, "dataset", [MANIFEST, "data/*"], ignored)
    return directory if is_release(directory) else download_snapshot(repo_id, "dataset", ["*"], [".*", *ignored])


def list_puzzle_files(directory: Path) -> list[str]:
    """Return the puzzle files among `list_files(directory)`. Raise InputError if another could hold puzzles."""
    names = [
        name
        for name in list_files(directory)
        if (is_puzzle_file(Path(name)) and not name.lower().endswith(".json")) or may_hold_data(directory / name)
    ]
    reject_unread_files(directory, (name for name in names if not is_puzzle_file(Path(name))), "puzzle")
    return names


def list_files(directory: Path) -> list[str]:
    """Return the sorted, `/`-separated relative paths of the files under `directory`, except hidden or ignored ones."""

    def raise_if_unreadable(error: OSError) -> None:  # by default the files in such a directory are silently missed
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise InputError(f"{error.filename} cannot be listed: {error.strerror}. Fix its permissions.") from error

    paths = []
    for parent, subdirectories, names in os.walk(directory, onerror=raise_if_unreadable, followlinks=True):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        paths += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path.relative_to(directory).as_posix() for path in paths if not is_ignored(path))


def is_ignored(path: Path) -> bool:
    is_datasets_cache = fnmatch(path.name, "cache-*.arrow") and path.with_name("state.json").exists()
    has_ignored_name = any(fnmatch(path.name.lower(), pattern) for pattern in IGNORED_PATTERNS)
    return has_ignored_name or is_datasets_cache or is_hrm_companion(path)


def may_hold_data(path: Path) -> bool:
    """Return False only for a small text file with no room for a grid or a formula, such as dataset_info.json."""
    with translate_read_errors(str(path)):
        is_inspectable = path.is_file() and path.stat().st_size <= MAX_INSPECTED_BYTES
        return not is_inspectable or bool(DATA_PATTERN.search(path.read_bytes().replace(b"\\n", b"\n")))


def reject_unread_files(directory: Path, names: Iterable[str], kind: str) -> None:
    if unread := list(names):
        listing = ", ".join(unread[:5]) + (f" and {len(unread) - 5:,} more" if len(unread) > 5 else "")
        raise InputError(
            f"{directory} has files that could hold puzzles or formulas, but have no extension of a {kind} file: "
            f"{listing}. Convert, rename or move them; docs/puzzle-files.md lists the formats."
        )
