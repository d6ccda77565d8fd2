"""Reading of small JSON and TOML files, within the size and nesting limits."""

import json
import tomllib
from itertools import chain
from pathlib import Path
from typing import Any

from . import limits
from .errors import InputError


def read_document(path: Path) -> dict[str, Any]:
    """Parse `path` as JSON if its suffix is `.json`, and otherwise as TOML. Raise ValueError for invalid content."""
    is_json = path.suffix == ".json"
    limit = limits.JSON_DOCUMENT if is_json else limits.SETTINGS
    with path.open("rb") as file:
        content = file.read(limit.maximum + 1)
    limit.check_amount(len(content))
    text = content.decode("utf-8-sig")
    if not is_json:  # tomllib needs gigabytes of memory for one key with thousands of dots
        dot_counts = (line.count(".") for line in text.split("\n") if not line.lstrip().startswith("#"))
        limits.NESTING.check_amount(max(dot_counts, default=0))
    try:
        document = json.loads(text) if is_json else tomllib.loads(text)
    except RecursionError as error:
        raise limits.NESTING.create_error() from error
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    limits.NESTING.check_amount(compute_nesting_depth(document))
    return document


def check_version(document: dict[str, Any], latest_version: int, path: Path) -> None:
    """Raise InputError unless the `format_version` of `document` is between 1 and `latest_version`."""
    if document.get("format_version") not in range(1, latest_version + 1):
        raise InputError(f"{path} has format version {document.get('format_version')}. Upgrade sdlm to open it.")


def compute_nesting_depth(document: dict[str, Any]) -> int:
    containers: list[dict[str, Any] | list[Any]] = [document]
    depth = 0
    while containers:
        children = chain.from_iterable(parent.values() if isinstance(parent, dict) else parent for parent in containers)
        containers = [child for child in children if isinstance(child, dict | list)]
        depth += 1
    return depth
