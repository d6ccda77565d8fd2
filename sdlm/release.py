"""The parts of the release format that the builder and the harness share. See docs/release-format.md."""

import hashlib
from pathlib import Path
from typing import Any

from .documents import check_version, read_document
from .errors import InputError

FORMAT, FORMAT_VERSION = "sdlm-release", 2
MANIFEST, SPLIT_SPEC = "metadata/manifest.json", "metadata/split_spec.json"
SPLITS = ("train", "validation", "test", "test_ood_confirm")
TEST_SPLITS = ("test", "test_ood_confirm")


def get_split_path(split: str) -> str:
    return f"data/{split}.parquet"


def read_manifest(release: Path) -> dict[str, Any] | None:
    """Return the manifest of the directory `release`, or None if sdlm did not write that directory."""
    path = release / MANIFEST
    if not path.is_file():
        return None
    try:
        manifest = read_document(path)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}. Delete the release and build it again.") from error
    if manifest.get("format") != FORMAT:
        return None
    check_version(manifest, FORMAT_VERSION, path)
    try:
        required_strings = [
            manifest["source"]["description"],
            *(split["content_sha256"] for split in manifest["splits"].values()),
            *(file["sha256"] for file in manifest["files"].values()),
        ]
    except KeyError, TypeError, AttributeError:
        required_strings = [None]
    if not all(isinstance(value, str) for value in required_strings):
        raise InputError(f"{path} is incomplete. Run `sdlm verify` on the release.")
    return manifest


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
