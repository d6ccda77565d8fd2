"""Finds the files that a build reads."""

from pathlib import Path
from typing import NamedTuple

from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.protocol import Protocol
from sdlm.puzzles.discovery import list_puzzle_files

from .generated import ensure_built_in_pool
from .upstream import STAGING_DIRECTORY, UPSTREAM

DEFAULT_SOURCE_DIRECTORY = Path("raw")


class Source(NamedTuple):
    directory: Path
    file_names: list[str]  # as `list_puzzle_files` returns them


def find_source(source_dir: str | Path | None, protocol: Protocol, output_directory: Path) -> Source:
    """Return the source in `source_dir`; by default `raw/` if it has puzzle files, else the pool for `protocol`."""
    directory = DEFAULT_SOURCE_DIRECTORY if source_dir is None else Path(source_dir)
    if (directory / STAGING_DIRECTORY).exists():
        raise InputError(
            f"{directory} contains an incomplete download. Run `sdlm fetch` again, or delete {STAGING_DIRECTORY} and "
            "the files in it."
        )
    file_names = list_puzzle_files(directory)
    if source_dir is None and not file_names:
        print_notice("Using the built-in pool of generated puzzles; `sdlm fetch` downloads the real upstream ones.")
        directory = ensure_built_in_pool(protocol)
        return Source(directory, list_puzzle_files(directory))
    if source_dir is None and set(file_names) < set(UPSTREAM.rows):
        raise InputError(
            f"{directory} has only some upstream files. Run `sdlm fetch`, or pass --source-dir {directory}."
        )
    if not file_names:
        cause = "contains no puzzle files" if directory.is_dir() else "is not a directory"
        raise InputError(
            f"{directory} {cause}. Pass a directory with files such as train.csv and test.csv as --source-dir."
        )
    if output_directory.is_relative_to(directory.resolve()):
        raise InputError(
            f"{output_directory} is inside {directory}, so a later build would read it. Pass another --output-dir."
        )
    return Source(directory, file_names)
