"""From `--data` and `--split` to a dataset: a release, a Hub dataset, any puzzle file, or SAT formulas."""

from dataclasses import replace
from pathlib import Path

from sdlm.errors import InputError
from sdlm.hub import download_snapshot, is_repository_id
from sdlm.protocol import load_protocol
from sdlm.puzzles import find_inputs, is_puzzle_file
from sdlm.puzzles.discovery import SPLIT_PATHS, download_dataset
from sdlm.read_options import DEFAULT_OPTIONS, ReadOptions
from sdlm.release import MANIFEST, SPLIT_SPEC, SPLITS, get_split_path, read_manifest

from .dataset import Dataset
from .formulas import try_load_formulas
from .puzzles import load_puzzles


def load_dataset(data: str | Path, split: str | None, options: ReadOptions = DEFAULT_OPTIONS) -> Dataset:
    """Return the rows of `split` in `data`, which is a path, a Hub dataset id, or `-` for standard input."""
    path = Path(data)
    if split is not None and split not in SPLITS:
        raise InputError(f"There is no split {split!r}. Name one of {', '.join(SPLITS)}.")
    if formulas := try_load_formulas(path, split or path.resolve().name):
        return formulas
    if path.is_file() or str(data) == "-":
        return load_puzzles(path, split, f"the file {path.name}", options=options)
    if not path.is_dir() and (is_puzzle_file(path) or not is_repository_id(str(data))):
        raise InputError(f"There is no release or puzzle file at {data}. Run `sdlm build`, or name one with --data.")
    if path.is_dir() and not has_release_files(path):
        return load_directory(path, str(data), split, options)
    if split is None:
        raise InputError(f"Say which split of {data} to use: --split {' or '.join(SPLITS)}.")
    if not path.is_dir():
        file_names = [MANIFEST, SPLIT_SPEC, *map(get_split_path, {split, "validation"})]
        path = download_snapshot(str(data), "dataset", file_names)
        if not has_release_files(path):
            return load_directory(download_dataset(str(data)), str(data), split, options)
    if not (path / get_split_path(split)).is_file():
        raise InputError(f"{data} has no {get_split_path(split)}. Name a release that has this split with --data.")
    return load_release_split(path, split, options)


def has_release_files(directory: Path) -> bool:
    return any((directory / name).exists() for name in (MANIFEST, *SPLIT_PATHS))


def load_directory(directory: Path, name: str, split: str | None, options: ReadOptions) -> Dataset:
    """Return the inputs of `directory` whose paths state `split`. Without `split`, they must all state the same."""
    inputs = find_inputs(directory, name)
    splits = {puzzle_input.split for puzzle_input in inputs}
    if split or len(splits) > 1:
        if unassigned := next((puzzle_input for puzzle_input in inputs if not puzzle_input.split), None):
            raise InputError(f"The path of {unassigned.name} states no split. Rename or move it, or pass it as --data.")
        if split not in splits:
            raise InputError(
                f"Say which split of {name} to use: --split {' or '.join(filter(splits.__contains__, SPLITS))}."
            )
        inputs = [puzzle_input for puzzle_input in inputs if puzzle_input.split == split]
    source = f"the directory {Path(name).resolve().name}"
    dataset = load_puzzles(Path(name), split or splits.pop(), source, options=options, inputs=inputs)
    if split != "validation" and "validation" in splits:  # so that `eval` finds what was selected on it
        return replace(dataset, validation_hash=load_directory(directory, name, "validation", options).content_hash)
    return dataset


def load_release_split(release: Path, split: str, options: ReadOptions) -> Dataset:
    """Return `split` of the directory `release`, checked against its manifest if it has one."""
    split_path, validation_path = release / get_split_path(split), release / get_split_path("validation")
    if manifest := read_manifest(release):
        hashes = {name: entry["content_sha256"] for name, entry in manifest["splits"].items()}
        dataset = load_puzzles(
            split_path, split, manifest["source"]["description"], load_protocol(release / SPLIT_SPEC)
        )
        if dataset.content_hash != hashes.get(split):
            raise InputError(f"{split_path} does not have the rows that were built. Run `sdlm verify {release}`.")
        dataset = replace(dataset, validation_hash=hashes.get("validation"))
    else:
        dataset = load_puzzles(split_path, split, "a release made elsewhere", options=options)
        if split != "validation" and validation_path.is_file():
            dataset = replace(dataset, validation_hash=load_release_split(release, "validation", options).content_hash)
    return replace(dataset, validation_path=validation_path if validation_path.is_file() else None)
