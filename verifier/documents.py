"""The JSON files of a release, validated against a schema before use."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from . import limits
from .directory import MANIFEST_PATH, ReleaseDirectory
from .errors import CannotVerify, InvalidFileError, wrap_read_errors
from .limits import Limit
from .threads import raise_if_cancelled

Document = dict[str, Any]

FORMAT_NAME, MAX_FORMAT_VERSION = "sdlm-release", 2
CARD_PATH = "README.md"
SPLIT_SPEC_PATH = "metadata/split_spec.json"
AUDIT_PATH = "metadata/audit.json"
EXCLUDED_ROWS_PATH = "metadata/excluded_rows.jsonl"

# A schema is a type, a tuple of types, [item schema], {str: value schema}, or {key: schema, ...}.
# An int has at most 64 bits.
NULL = type(None)
MANIFEST_SCHEMA = {
    "format_version": int,
    "version": str,
    "seed": int,
    "protocol": str,
    "source": {"kind": str, "description": str, "files": [{"path": str, "rows": int}]},
    "splits": {str: {"path": str, "rows": int, "content_sha256": str}},
    "files": {str: {"bytes": int, "sha256": str}},
}
SPLIT_SPEC_SCHEMA = {
    "name": str,
    "version": str,
    "buckets": {str: [int]},
    "splits": {str: {str: int}},
    "mean_rating_boundary": (int, float, NULL),
}
AUDIT_SCHEMA = {
    "overlap": [{"a": str, "b": str, "exact": int, "digit_renamed": int, "symmetry": int, "solution_grid": int}],
    "exclusions": {str: {"rows": int, "examples": list}},
    "groups": [{"split": str, "bucket": str, "subrange": (str, NULL), "strata": list}],
}
EXCLUDED_ROW_SCHEMA = {"source_file": str, "source_row_index": int, "reason": str}


def read_manifest(directory: ReleaseDirectory) -> Document | None:
    """Return the validated manifest in `directory`, or None for a foreign release."""
    # Deleting the manifest, or its `format`, must not exempt a native release from most checks.
    has_native_file = directory.has_path(EXCLUDED_ROWS_PATH)
    if not has_native_file and not directory.has_path(MANIFEST_PATH):
        return None
    manifest = _read_json(directory, MANIFEST_PATH, limits.MAX_DOCUMENT_BYTES)
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT_NAME:
        if has_native_file:
            raise InvalidFileError(f"{MANIFEST_PATH}: format is not {FORMAT_NAME}")
        return None
    version = _validate_document(manifest, {"format_version": int}, MANIFEST_PATH)["format_version"]
    if version > MAX_FORMAT_VERSION:
        raise CannotVerify(
            f"{directory.root} has format version {version}, and this verifier reads up to {MAX_FORMAT_VERSION}. "
            "Upgrade sdlm: pip install --upgrade sdlm"
        )
    if version < 1:
        raise InvalidFileError(f"{MANIFEST_PATH}: format_version must be at least 1, but is {version}")
    with wrap_read_errors(MANIFEST_PATH):
        limits.MAX_ROWS.enforce_on(count_source_rows(_validate_document(manifest, MANIFEST_SCHEMA, MANIFEST_PATH)))
    return manifest


def count_source_rows(manifest: Document) -> int:
    return sum(max(file["rows"], 0) for file in manifest["source"]["files"])


def read_document(
    directory: ReleaseDirectory, name: str, schema: object, size_limit: Limit = limits.MAX_DOCUMENT_BYTES
) -> Document:
    """Return the JSON object in the file `name`, which must match `schema` and be within `size_limit`."""
    return _validate_document(_read_json(directory, name, size_limit), schema, name)


def read_excluded_rows(directory: ReleaseDirectory, size_limit: Limit) -> list[Document]:
    """Return the validated entries of excluded_rows.jsonl, which must be within `size_limit`."""
    entries = []
    with directory.access_file(EXCLUDED_ROWS_PATH, size_limit) as path, path.open("rb") as file:
        for line_number, line in enumerate(iter(partial(file.readline, limits.MAX_LINE_BYTES.maximum + 2), b""), 1):
            raise_if_cancelled()
            if text := line.rstrip(b"\r\n"):
                with wrap_read_errors(location := f"{EXCLUDED_ROWS_PATH} line {line_number}"):
                    limits.MAX_LINE_BYTES.enforce_on(len(text))
                    entry = _validate_document(_parse_strict_json(text.decode()), EXCLUDED_ROW_SCHEMA, location)
                    entries.append(_intern_strings(entry))
    return entries


def parse_json(text: str) -> Any:
    """Return the value of `text`. Its depth is limited, because comparing and printing it recurse."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise limits.MAX_NESTING_DEPTH.make_error() from None
    if text.count("[") + text.count("{") > limits.MAX_NESTING_DEPTH.maximum:
        limits.MAX_NESTING_DEPTH.enforce_on(_measure_depth(value))
    return value


def _measure_depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [item for item in level if isinstance(item, list | dict)]:
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth


def _read_json(directory: ReleaseDirectory, name: str, size_limit: Limit) -> Any:
    with directory.access_file(name, size_limit) as path:
        return _parse_strict_json(path.read_text(encoding="utf-8"))


def _parse_strict_json(text: str) -> Any:
    """Return `parse_json(text)`, but reject lone surrogates, which no path or column can store."""
    value = parse_json(text)
    if "\\u" in text:
        json.dumps(value, ensure_ascii=False).encode()
    return value


def _intern_strings(entry: Document) -> Document:
    """Return `entry` with interned keys and values. Their duplicates would take most of the entries' memory."""
    return {sys.intern(key): sys.intern(value) if isinstance(value, str) else value for key, value in entry.items()}


def _validate_document(value: Any, schema: object, location: str) -> Document:
    """Return `value` if it matches `schema`, or raise an `InvalidFileError` that names `location`."""
    for path in _find_schema_violations(value, schema, ""):
        raise InvalidFileError(f"{location}: {path.lstrip('.') or 'the object'} is missing or has the wrong type")
    return dict(value)


def _find_schema_violations(value: Any, schema: Any, path: str) -> Iterator[str]:
    """Yield the path of each part of `value`, itself at `path`, that does not match `schema`."""
    if isinstance(schema, list) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _find_schema_violations(item, schema[0], f"{path}[{index}]")
    elif isinstance(schema, dict) and isinstance(value, dict):
        for key, value_schema in (dict.fromkeys(value, schema[str]) if str in schema else schema).items():
            yield from _find_schema_violations(value.get(key, ...), value_schema, f"{path}.{key}")
    elif type(value) not in (schema if isinstance(schema, tuple) else (schema,)) or (
        type(value) is int and value.bit_length() > 64
    ):
        yield path
