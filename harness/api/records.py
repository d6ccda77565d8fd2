"""Typed, versioned JSON records."""

from pathlib import Path

import msgspec

from sdlm.atomic import write_json
from sdlm.documents import check_version, read_document
from sdlm.errors import InputError


def read_record[R: msgspec.Struct](path: Path, record_class: type[R], latest_version: int, remedy: str) -> R:
    """Return the JSON file `path` as a `record_class`. If it is damaged, raise InputError that ends with `remedy`."""
    try:
        document = read_document(path)
        check_version(document, latest_version, path)
        return msgspec.convert(document, record_class)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}. {remedy}") from error


def write_record(path: Path, record: msgspec.Struct) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, msgspec.to_builtins(record))
