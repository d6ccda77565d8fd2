"""`build`: creates a release from a source directory."""

import json
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from sdlm.atomic import format_json
from sdlm.console import show_progress
from sdlm.errors import InputError
from sdlm.hub import is_repository_id
from sdlm.keywords import reject_unknown_keywords
from sdlm.protocol import Protocol, load_protocol
from sdlm.read_options import ReadOptions
from sdlm.release import SPLIT_SPEC, SPLITS, get_split_path

from .card import render_pages
from .exclusions import create_audit, list_excluded_rows
from .importing import import_source
from .manifest import create_manifest
from .overwrite import check_replaceable
from .pool import Pool
from .records import ExcludedRow, Manifest, ReleaseAudit
from .selection import Selection, select_rows
from .sources.discovery import find_source
from .splits import Split, create_split, write_split
from .writer import ReleaseWriter, open_release_writer


@dataclass(frozen=True)
class Built:
    """A release that `build` has written to `path`."""

    path: Path
    manifest: Manifest
    audit: ReleaseAudit
    protocol: Protocol

    def __repr__(self) -> str:
        row_counts = {name: split["rows"] for name, split in self.manifest["splits"].items()}
        return f"Built(path={str(self.path)!r}, rows={row_counts})"


@reject_unknown_keywords
def build(
    seed: int = 0,
    source_dir: str | Path | None = None,
    output_dir: str | Path = "release",
    protocol: str | Path = "standard",
    dataset_id: str | None = None,
    *,
    puzzle_column: str | None = None,
    solution_column: str | None = None,
    first_digit: int | None = None,
) -> Built:
    """Select rows from `source_dir` by `protocol` and `seed`, write them to `output_dir`, and return the release.

    `source_dir` defaults to `raw/` if that has puzzle files, else to generated puzzles. `protocol` is a built-in name
    or a file. `dataset_id` appears in the card's example. An existing release is replaced atomically. The other
    parameters are those of `ReadOptions`.
    """
    loaded_protocol, output_directory = load_protocol(protocol), Path(output_dir).resolve()
    check_arguments(seed, dataset_id)
    checked_stats = check_replaceable(output_directory)
    source = find_source(source_dir, loaded_protocol, output_directory)
    options = ReadOptions(puzzle_column, solution_column, first_digit, is_shared=len(source.file_names) > 1)

    with show_progress("Building"), open_release_writer(output_directory, checked_stats) as writer:
        pool, originals = import_source(source, writer.directory / "raw", loaded_protocol, options)
        writer.add_existing_files(f"raw/{name}" for name in pool.row_counts)
        selection = select_rows(pool, loaded_protocol, seed)
        splits = write_splits(selection, pool, loaded_protocol, writer)
        excluded_rows = list_excluded_rows(pool, selection, splits)
        audit = create_audit(pool, selection, splits, excluded_rows)
        manifest = create_manifest(seed, dataset_id, loaded_protocol, pool, originals, splits)
        writer.add_texts(render_pages(manifest, audit, loaded_protocol, pool, splits))
        writer.add_texts(read_verifier_sources())
        writer.add_texts(format_metadata(loaded_protocol, audit, excluded_rows))
        manifest = writer.write_manifest(manifest)
    return Built(output_directory, manifest, audit, loaded_protocol)


def check_arguments(seed: int, dataset_id: str | None) -> None:
    if type(seed) is not int or not 0 <= seed < 2**63:
        raise InputError(f"The seed must be an integer from 0 to 2^63 - 1, not {seed!r}.")
    if dataset_id is not None and not is_repository_id(dataset_id):
        raise InputError(f"The dataset ID must have the form owner/name, not {dataset_id!r}.")


def write_splits(selection: Selection, pool: Pool, protocol: Protocol, writer: ReleaseWriter) -> dict[str, Split]:
    """Return the splits by name. `writer` writes each in the background while the next is computed."""
    splits = {}
    for name in SPLITS:
        if name in protocol.splits:
            splits[name] = create_split(name, selection.split_rows[name], pool, protocol)
            writer.add_file(get_split_path(name), partial(write_split, splits[name]))
    return splits


def read_verifier_sources() -> dict[str, str]:
    """Return the verifier's modules by their path in a release. Text mode normalizes the checkout's line endings."""
    directory = Path(__file__).parent.parent / "verifier"
    return {f"scripts/verifier/{path.name}": path.read_text("utf-8") for path in directory.glob("*.py")}


def format_metadata(protocol: Protocol, audit: ReleaseAudit, excluded_rows: list[ExcludedRow]) -> dict[str, str]:
    return {
        SPLIT_SPEC: format_json(asdict(protocol)),
        "metadata/audit.json": format_json(audit),
        "metadata/excluded_rows.jsonl": "".join(json.dumps(record) + "\n" for record in excluded_rows),
    }
