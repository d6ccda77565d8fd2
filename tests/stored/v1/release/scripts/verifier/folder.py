"""Finding a release, and opening its files without ever leaving it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .errors import CannotVerify, Damaged, reading
from .limits import FILE_BYTES, Limit

MANIFEST = "metadata/manifest.json"
LONGEST_PATH = 4096
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Folder:
    root: Path
    from_hub: bool = False  # then every file is a link into the Hub client's cache, made by that client

    def holds(self, name: str) -> bool:
        """Whether `name` is a plain relative path that stays inside the release, links included."""
        if len(name) > LONGEST_PATH or re.search(r"[\\\0]|^[A-Za-z]:", name) or {"", ".", ".."} & set(name.split("/")):
            return False
        with reading(name):
            return self.from_hub or Path(os.path.realpath(self.root / name)).is_relative_to(self.root)

    def has(self, name: str) -> bool:
        return os.path.lexists(self.root / name)

    @contextmanager
    def file(self, name: str, limit: Limit = FILE_BYTES) -> Iterator[Path]:
        """The path at which to read a file of the release. Every read happens in this block, which names any error."""
        if not self.holds(name):
            raise Damaged(f"{name} leads outside the release")
        path = self.root / name
        with reading(name):
            if not path.is_file():
                raise Damaged(f"{name} is missing")
            limit.enforce(path.stat().st_size)
            yield path

    def names_under(self, folder: str) -> list[str]:
        """Every file and link below a top-level folder."""
        with reading(f"{folder}/"):
            found = (self.root / folder).rglob("*") if self.holds(folder) else ()
            return sorted(
                path.relative_to(self.root).as_posix() for path in found if path.is_symlink() or not path.is_dir()
            )


def locate(release: str | os.PathLike[str]) -> Folder:
    """The release at a path or, for a string that is no path and looks like `owner/name`, on the Hub."""
    if isinstance(release, str) and HUB_ID.fullmatch(release) and not os.path.lexists(release):
        folder = Folder(_download(release), from_hub=True)
    else:
        folder = Folder(Path(os.path.realpath(release)))
    with suppress(Damaged):
        if folder.has(MANIFEST) or any(name.endswith(".parquet") for name in folder.names_under("data")):
            return folder
    raise CannotVerify(
        f"No release at {release}: found neither {MANIFEST} nor data/<split>.parquet. "
        "Name a release folder or a Hub dataset (owner/name), or make a release with `sdlm build`."
    )


def _download(dataset_id: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(dataset_id, repo_type="dataset"))
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise CannotVerify(
            f"{dataset_id} is not a folder, and could not be downloaded from the Hub ({cause}). "
            "Check the name and the connection; for a private dataset, run `hf auth login`."
        ) from error
