"""Resolves an argument of `audit` to inputs."""

from pathlib import Path

from sdlm.errors import InputError
from sdlm.hub import is_repository_id
from sdlm.puzzles import PuzzleInput, find_inputs, is_puzzle_file
from sdlm.puzzles.discovery import download_dataset


def resolve_argument(argument: str | Path) -> list[PuzzleInput]:
    """Return the inputs of `argument`: a file, `-` for standard input, a directory or a Hub dataset."""
    path = Path(argument)
    if not path.exists() and is_repository_id(str(argument)) and not is_puzzle_file(path):
        path = download_dataset(str(argument))
    elif not path.exists() and str(argument) != "-":
        raise InputError(f"{argument} does not exist. Pass a puzzle file, a directory or a Hub dataset.")
    return find_inputs(path, str(argument))
