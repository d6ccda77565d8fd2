"""From options with several values to every combination of them."""

import os
from collections.abc import Iterator
from itertools import chain, product
from typing import Any

from sdlm.errors import InputError

from ..api.fields import list_option_fields
from ..api.options import Options
from ..models.checkpoints import find_checkpoints
from .plugins.checkpoint_files import find_user_checkpoints
from .plugins.config import PluginConfig, PolicyObject
from .plugins.keywords import expand_keywords
from .registry import POLICY_KINDS, group_option_fields


def list_option_names() -> set[str]:
    """Return the keyword of every option of any policy."""
    return {
        option_field.name for option_field in chain(list_option_fields(PluginConfig), *group_option_fields().values())
    }


def expand_option_grid(options: dict[str, Any]) -> list[Options]:
    """Return the product of the `options` that are lists or tuples. None and empty lists count as not given.

    A `model` or `adapter` that is a directory of checkpoints stands for all of them.
    """
    values = {name: list(value) if isinstance(value, list | tuple) else [value] for name, value in options.items()}
    values["policy"] = list(map(convert_policy, values.get("policy", [])))
    values["option"] = expand_keywords(options.get("option") or ())
    values = {name: choices for name, choices in values.items() if choices}
    combinations = (
        {name: value for name, value in zip(values, combination, strict=True) if value is not None}
        for combination in product(*values.values())
    )
    return [expanded for combination in combinations for expanded in expand_checkpoints(combination)]


def convert_policy(policy: object) -> str | PolicyObject | None:
    if isinstance(policy, os.PathLike):
        return os.fsdecode(policy)
    return policy if policy is None or isinstance(policy, str) else PolicyObject(policy)


def expand_checkpoints(options: Options) -> Iterator[Options]:
    is_built_in = (options.get("policy") or "cell") in POLICY_KINDS
    find_paths = find_checkpoints if is_built_in else find_user_checkpoints
    paths = {name: find_paths(str(options[name])) for name in ("model", "adapter") if options.get(name)}
    others = {name: value for name, value in options.items() if name not in ("model", "adapter")}
    return (others | dict(zip(paths, combination, strict=True)) for combination in product(*paths.values()))


def reject_objects_on_workers(option_grid: list[Options], worker_count: int | None) -> None:
    if worker_count is not None and any(isinstance(options.get("policy"), PolicyObject) for options in option_grid):
        raise InputError(
            "A policy object exists only in this process. Remove workers, or name a factory as file.py:factory."
        )
