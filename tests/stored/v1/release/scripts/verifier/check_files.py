"""Checks of a release's files, and of what they say about each other."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator

import yaml

from . import limits
from .documents import AUDIT, CARD, EXCLUDED_ROWS, SPLIT_SPEC
from .errors import Damaged
from .folder import Folder
from .protocol import NAMED
from .release import Release
from .report import Fault, faults

REQUIRED = (CARD, SPLIT_SPEC, AUDIT, EXCLUDED_ROWS, "RAW_DATA_LICENSES.md", "docs/BUILDING.md", "docs/DIFFICULTY.md")


class _LoaderWithoutMerges(yaml.SafeLoader):
    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Leave `<<` to be refused: each line that merges the one before it twice doubles the work."""


def manifest(release: Release) -> Iterator[Fault]:
    listed, splits = release.manifest["files"], release.split_paths
    sources = _source_paths(release)
    needed = dict.fromkeys((*REQUIRED, *splits.values(), *sources))
    yield from faults(
        "files that the manifest must list, and does not", [name for name in needed if name not in listed]
    )
    unused = [name for name in listed if name.startswith(("data/", "raw/")) and name not in needed]
    yield from faults("listed files that are neither a split nor a source", unused)
    yield from faults("sources listed twice", [name for name, times in Counter(sources).items() if times > 1])
    misplaced = [f"{split}: {path}" for split, path in splits.items() if path != f"data/{split}.parquet"]
    yield from faults("splits that are not at data/<split>.parquet", misplaced)


def paths(release: Release) -> Iterator[Fault]:
    names = list(release.split_paths.values())
    if release.ours:
        names += [*release.manifest["files"], *_source_paths(release)]
    outside = [name for name in dict.fromkeys(names) if not release.folder.holds(name)]
    yield from faults("paths that are not plain or lead outside the release", outside)
    release.require_ours()


def file_hashes(release: Release) -> Iterator[Fault]:
    listed = release.manifest["files"]
    yield from _compare_files(release.folder, {name: listed[name] for name in listed if not name.startswith("raw/")})


def raw_hashes(release: Release) -> Iterator[Fault]:
    listed = release.manifest["files"]
    release.require_raw()
    yield from _compare_files(release.folder, {name: listed[name] for name in listed if name.startswith("raw/")})


def unlisted_files(release: Release) -> Iterator[Fault]:
    listed, folder = release.manifest["files"], release.folder
    scripts = [name for name in folder.names_under("scripts") if name.endswith(".py")]
    present = folder.names_under("data") + folder.names_under("raw") + scripts
    yield from faults("files that the manifest does not list", [name for name in present if name not in listed])


def schema(release: Release) -> Iterator[Fault]:
    yield from release.rows.schema_faults


def card(release: Release) -> Iterator[Fault]:
    with release.folder.file(CARD, limits.DOCUMENT_BYTES) as path:
        found = re.match(r"---\n(.*?)\n---\s*$", path.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
        front_matter = found[1] if found else ""
        limits.FRONT_MATTER.enforce(len(front_matter))
        settings = yaml.load(front_matter, _LoaderWithoutMerges)
    match settings:
        case {"configs": [{"data_files": list(entries)}]}:
            expected = [{"split": split, "path": path} for split, path in release.split_paths.items()]
            yield from faults(
                "splits that the card omits", [entry["path"] for entry in expected if entry not in entries]
            )
            if len(entries) > sum(entry in entries for entry in expected):
                yield Fault("the card lists something other than each split's file, once")
        case _:
            yield Fault(f"the front matter of {CARD} does not have exactly one config with a list of data_files")


def protocol(release: Release) -> Iterator[Fault]:
    stated, listed = release.protocol, release.manifest
    if (stated.name, stated.version) != (listed["protocol"], listed["version"]):
        yield Fault(
            f"the manifest names {listed['protocol']} {listed['version']}, "
            f"and {SPLIT_SPEC} {stated.name} {stated.version}"
        )
    if named := NAMED.get(stated.name):
        if list(stated.buckets.items()) != list(named.buckets.items()):
            yield Fault(f"the buckets are not those of the {stated.name} protocol")
        elif list(stated.groups()) != list(named.groups()):
            yield Fault(f"the quotas are not those of the {stated.name} protocol")
        if stated.mean_rating_boundary != named.mean_rating_boundary:
            yield Fault(f"mean_rating_boundary is not that of the {stated.name} protocol")


def content_hashes(release: Release) -> Iterator[Fault]:
    listed, rows = release.manifest["splits"], release.rows
    for split, at in rows.splits.items():
        content, table = hashlib.sha256(), rows.table[at]
        for puzzle, solution in zip(table["puzzle"].to_pylist(), table["solution"].to_pylist(), strict=True):
            content.update(f"{puzzle},{solution}\n".encode())
        if listed[split]["rows"] != len(table):
            yield Fault(f"{split} has {len(table):,} rows, and the manifest says {listed[split]['rows']:,}")
        if listed[split]["content_sha256"] != content.hexdigest():
            yield Fault(f"the rows of {split} do not have the manifest's content hash")
    rows.require_all()


def _source_paths(release: Release) -> list[str]:
    return [f"raw/{file['path']}" for file in release.manifest["source"]["files"]]


def _compare_files(folder: Folder, listed: dict[str, dict[str, object]]) -> list[Fault]:
    wrong = []
    for name, stated in listed.items():
        try:
            with folder.file(name) as path, path.open("rb") as file:
                if (size := path.stat().st_size) != stated["bytes"]:
                    wrong.append(f"{name} has {size:,} bytes, not {stated['bytes']:,}")
                elif hashlib.file_digest(file, "sha256").hexdigest() != stated["sha256"]:
                    wrong.append(f"{name} has another SHA-256")
        except Damaged as damage:
            wrong.append(str(damage))
    return faults("files that are not as the manifest lists them", wrong)
