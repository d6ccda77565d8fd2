"""Location of a release, and access to its files that never follows a path out of it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .errors import CannotVerify, InvalidFileError, wrap_read_errors
from .limits import MAX_FILE_BYTES, Limit

MANIFEST_PATH = "metadata/manifest.json"
MAX_PATH_LENGTH = 4096
HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class ReleaseDirectory:
    root: Path
    is_hub_snapshot: bool = False  # every file is then a symlink that the Hub client made into its own cache

    def is_safe_path(self, name: str) -> bool:
        """Return whether `name` is a normalized relative path that resolves to a path inside the release."""
        if len(name) > MAX_PATH_LENGTH or re.search(r"[\\\0]|^[A-Za-z]:", name):
            return False
        if {"", ".", ".."} & set(name.split("/")):
            return False
        with wrap_read_errors(name):
            return self.is_hub_snapshot or Path(os.path.realpath(self.root / name)).is_relative_to(self.root)

    def has_path(self, name: str) -> bool:
        return os.path.lexists(self.root / name)

    @contextmanager
    def access_file(self, name: str, size_limit: Limit = MAX_FILE_BYTES) -> Iterator[Path]:
        """Yield the path of the file `name`, if it is inside the release and within `size_limit`.

        Read the file inside the block, which converts any exception into an `InvalidFileError`.
        """
        if not self.is_safe_path(name):
            raise InvalidFileError(f"{name} resolves outside the release")
        path = self.root / name
        with wrap_read_errors(name):
            if not path.is_file():
                raise InvalidFileError(f"{name} is missing")
            size_limit.enforce_on(path.stat().st_size)
            yield path

    def list_files(self, subdirectory: str) -> list[str]:
        """Return the sorted paths, relative to the root, of every file and symlink under `subdirectory`."""
        with wrap_read_errors(f"{subdirectory}/"):
            paths = (self.root / subdirectory).rglob("*") if self.is_safe_path(subdirectory) else ()
            return sorted(
                path.relative_to(self.root).as_posix() for path in paths if path.is_symlink() or not path.is_dir()
            )


def locate_release(release: str | os.PathLike[str]) -> ReleaseDirectory:
    """Return the directory of `release`. A string `owner/name` that is not an existing path is downloaded."""
    if isinstance(release, str) and HUB_ID_PATTERN.fullmatch(release) and not os.path.lexists(release):
        from .hub import download_dataset  # only this path needs huggingface_hub

        directory = ReleaseDirectory(download_dataset(release), is_hub_snapshot=True)
    else:
        directory = ReleaseDirectory(Path(os.path.realpath(release)))
    with suppress(InvalidFileError):
        if directory.has_path(MANIFEST_PATH) or any(name.endswith(".parquet") for name in directory.list_files("data")):
            return directory
    raise CannotVerify(
        f"No release at {release}: found neither {MANIFEST_PATH} nor data/<split>.parquet. "
        "Pass a release directory or a Hub dataset id (owner/name), or create a release with `sdlm build`."
    )
