"""The schemas of the JSON records in a release's `metadata/`. docs/release-format.md describes each key."""

from typing import Literal, NotRequired, TypedDict

type SourceKind = Literal["generated", "upstream", "folder"]


class OriginalFileRecord(TypedDict):
    path: str  # in the source directory
    sha256: str


class SourceFileRecord(TypedDict):
    path: str
    rows: int
    converted_from: NotRequired[list[OriginalFileRecord]]


class SourceRecord(TypedDict):
    kind: SourceKind
    description: str
    files: list[SourceFileRecord]


class SplitRecord(TypedDict):
    path: str
    rows: int
    content_sha256: str


class FileRecord(TypedDict):
    bytes: int
    sha256: str


class Manifest(TypedDict):
    format: str
    format_version: int
    sdlm_version: str
    dataset_id: str | None
    version: str
    seed: int
    protocol: str
    source: SourceRecord
    splits: dict[str, SplitRecord]
    files: dict[str, FileRecord]


class ExcludedRow(TypedDict):
    """A line of `excluded_rows.jsonl`. For the reason "overlap", the optional keys identify the selected duplicate."""

    source_file: str
    source_row_index: int
    reason: str
    level: NotRequired[str]
    kept_split: NotRequired[str]
    kept_file: NotRequired[str]
    kept_row_index: NotRequired[int]


class ExclusionSummary(TypedDict):
    rows: int
    examples: list[ExcludedRow]


class StratumRecord(TypedDict):
    subrange: str
    collection: str
    clues: int
    size: int
    share: int
    taken: int


class GroupRecord(TypedDict):
    split: str
    bucket: str
    subrange: str | None
    quota: int
    outside_strata: int
    strata: list[StratumRecord]


class ReleaseAudit(TypedDict):
    overlap: list[dict[str, str | int]]  # the split names "a" and "b", and a row count for each overlap level
    exclusions: dict[str, ExclusionSummary]  # by reason
    groups: list[GroupRecord]
