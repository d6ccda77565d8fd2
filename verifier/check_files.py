"""Checks of a release's files and of the consistency of its metadata."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator

import yaml

from . import limits
from .directory import ReleaseDirectory
from .documents import AUDIT_PATH, CARD_PATH, EXCLUDED_ROWS_PATH, SPLIT_SPEC_PATH, Document
from .errors import InvalidFileError
from .protocol import BUILTIN_PROTOCOLS
from .release import Release
from .report import Fault, make_faults

REQUIRED_PATHS = (
    CARD_PATH,
    SPLIT_SPEC_PATH,
    AUDIT_PATH,
    EXCLUDED_ROWS_PATH,
    "RAW_DATA_LICENSES.md",
    "docs/BUILDING.md",
    "docs/DIFFICULTY.md",
)


class _LoaderWithoutMerges(yaml.SafeLoader):
    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Leave the merge key `<<` unresolved, so that it is rejected: nested merges take exponential time."""


def check_manifest(release: Release) -> Iterator[Fault]:
    listed, split_paths, source_paths = release.manifest["files"], release.split_paths, _list_source_paths(release)
    required = dict.fromkeys((*REQUIRED_PATHS, *split_paths.values(), *source_paths))
    yield from make_faults("required files that the manifest omits", [name for name in required if name not in listed])
    unused = [name for name in listed if name.startswith(("data/", "raw/")) and name not in required]
    yield from make_faults("listed files that are neither a split nor a source", unused)
    yield from make_faults("sources listed twice", [name for name, count in Counter(source_paths).items() if count > 1])
    misplaced = [f"{split}: {path}" for split, path in split_paths.items() if path != f"data/{split}.parquet"]
    yield from make_faults("splits that are not at data/<split>.parquet", misplaced)


def check_paths(release: Release) -> Iterator[Fault]:
    names = list(release.split_paths.values())
    if release.is_native:
        names += [*release.manifest["files"], *_list_source_paths(release)]
    unsafe = [name for name in dict.fromkeys(names) if not release.directory.is_safe_path(name)]
    yield from make_faults("paths that are not normalized or resolve outside the release", unsafe)
    release.require_native()


def check_file_hashes(release: Release) -> Iterator[Fault]:
    entries = {name: entry for name, entry in release.manifest["files"].items() if not name.startswith("raw/")}
    yield from _compare_files(release.directory, entries)


def check_raw_hashes(release: Release) -> Iterator[Fault]:
    entries = {name: entry for name, entry in release.manifest["files"].items() if name.startswith("raw/")}
    release.require_raw()
    yield from _compare_files(release.directory, entries)


def check_unlisted_files(release: Release) -> Iterator[Fault]:
    listed, directory = release.manifest["files"], release.directory
    scripts = [name for name in directory.list_files("scripts") if name.endswith(".py")]
    names = directory.list_files("data") + directory.list_files("raw") + scripts
    yield from make_faults("files that the manifest does not list", [name for name in names if name not in listed])


def check_schema(release: Release) -> Iterator[Fault]:
    yield from release.rows.schema_faults


def check_card(release: Release) -> Iterator[Fault]:
    with release.directory.access_file(CARD_PATH, limits.MAX_DOCUMENT_BYTES) as path:
        match = re.match(r"---\n(.*?)\n---\s*$", path.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
        front_matter = match[1] if match else ""
        limits.MAX_FRONT_MATTER_LENGTH.enforce_on(len(front_matter))
        metadata = yaml.load(front_matter, _LoaderWithoutMerges)
    match metadata:
        case {"configs": [{"data_files": list(entries)}]}:
            expected = [{"split": split, "path": path} for split, path in release.split_paths.items()]
            omitted = [entry["path"] for entry in expected if entry not in entries]
            yield from make_faults("splits that the card omits", omitted)
            if len(entries) > len(expected) - len(omitted):
                yield Fault("the card's data_files has a duplicate entry, or one that is not a split")
        case _:
            yield Fault(f"the front matter of {CARD_PATH} does not have exactly one config with a list of data_files")


def check_protocol(release: Release) -> Iterator[Fault]:
    protocol, manifest = release.protocol, release.manifest
    if (protocol.name, protocol.version) != (manifest["protocol"], manifest["version"]):
        yield Fault(
            f"the manifest names {manifest['protocol']} {manifest['version']}, "
            f"but {SPLIT_SPEC_PATH} names {protocol.name} {protocol.version}"
        )
    if builtin := BUILTIN_PROTOCOLS.get(protocol.name):
        if list(protocol.buckets.items()) != list(builtin.buckets.items()):
            yield Fault(f"the buckets differ from those of the {protocol.name} protocol")
        elif list(protocol.iter_groups()) != list(builtin.iter_groups()):
            yield Fault(f"the quotas differ from those of the {protocol.name} protocol")
        if protocol.mean_rating_boundary != builtin.mean_rating_boundary:
            yield Fault(f"mean_rating_boundary differs from that of the {protocol.name} protocol")


def check_content_hashes(release: Release) -> Iterator[Fault]:
    entries, rows = release.manifest["splits"], release.rows
    for split, span in rows.split_slices.items():
        content_hash, table = hashlib.sha256(), rows.table[span]
        for puzzle, solution in zip(table["puzzle"].to_pylist(), table["solution"].to_pylist(), strict=True):
            content_hash.update(f"{puzzle},{solution}\n".encode())
        if entries[split]["rows"] != len(table):
            yield Fault(f"{split} has {len(table):,} rows, but the manifest lists {entries[split]['rows']:,}")
        if entries[split]["content_sha256"] != content_hash.hexdigest():
            yield Fault(f"the content hash of {split} differs from the manifest's")
    rows.require_all_readable()


def _list_source_paths(release: Release) -> list[str]:
    return [f"raw/{file['path']}" for file in release.manifest["source"]["files"]]


def _compare_files(directory: ReleaseDirectory, entries: dict[str, Document]) -> list[Fault]:
    """Return a fault for the files in `directory` whose size or hash differs from their manifest `entries`."""
    mismatches = []
    for name, entry in entries.items():
        try:
            with directory.access_file(name) as path, path.open("rb") as file:
                if (size := path.stat().st_size) != entry["bytes"]:
                    mismatches.append(f"{name} has {size:,} bytes, not {entry['bytes']:,}")
                elif hashlib.file_digest(file, "sha256").hexdigest() != entry["sha256"]:
                    mismatches.append(f"{name} has a different SHA-256")
        except InvalidFileError as error:
            mismatches.append(str(error))
    return make_faults("files that do not match the manifest", mismatches)
