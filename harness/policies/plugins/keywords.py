"""From `--option` to the keyword arguments of a user's factory."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from itertools import product
from typing import Any

import msgspec
import numpy as np

from sdlm.errors import InputError


def expand_keywords(option: object) -> list[dict[str, Any]]:
    """Return every combination of keyword arguments in `option`, or none if it is empty.

    `option` is KEY=VALUE, a mapping, or a list of either. A repeated key, or a list in a mapping, has several values.
    """
    values_by_key = defaultdict[str, list[Any]](list)
    for item in option if isinstance(option, list | tuple) else [option]:
        for key, values in list_values(item).items():
            if not (isinstance(key, str) and key.isidentifier() and values):
                raise InputError(f"--option needs a Python identifier as its key, and a value, but got {key!r:.80}.")
            values_by_key[key] += values
    combinations = (dict(zip(values_by_key, values, strict=True)) for values in product(*values_by_key.values()))
    return list(filter(None, combinations))


def list_values(item: object) -> dict[Any, list[Any]]:
    if isinstance(item, Mapping):
        values_by_key = {key: value if isinstance(value, list | tuple) else [value] for key, value in item.items()}
        return {key: [convert_to_json(key, value) for value in values] for key, values in values_by_key.items()}
    if not isinstance(item, str) or "=" not in item:
        raise InputError(f"--option must have the form KEY=VALUE, not {item!r:.80}.")
    key, _, text = item.partition("=")
    try:
        return {key: [msgspec.json.decode(text)]}
    except ValueError, RecursionError:
        return {key: [convert_to_json(key, text)]}


def convert_to_json(key: object, value: object) -> Any:
    """Return `value` as it is read back from a stored run, so that a winner is created again with equal arguments."""
    try:
        return msgspec.json.decode(json.dumps(value, allow_nan=False, default=convert_scalar))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"The option {key} must be a finite JSON value, not {value!r:.80}. Create other values in the factory."
        ) from error


def convert_scalar(value: Any) -> object:
    return value.item() if isinstance(value, np.generic) else os.fspath(value)
