"""Dataclass fields that are also command-line options, so that each is declared, described and validated once."""

import json
import os
from collections.abc import Callable, Container, Iterable
from dataclasses import Field, dataclass, field, fields
from typing import Any

import click

from sdlm.errors import InputError
from sdlm.read_options import Command


@dataclass(frozen=True)
class Interval:
    """The closed interval of values that a float option allows."""

    low: float
    high: float

    def __contains__(self, value: Any) -> bool:
        return bool(self.low <= value <= self.high)


def declare_option(value_type: type, help_text: str, allowed: Container[Any] = (), default: object = None) -> Any:
    """Return a dataclass field that takes any value of `value_type`, or only those in a non-empty `allowed`."""
    return field(default=default, metadata={"type": value_type, "help": help_text, "allowed": allowed})


def reuse_option(config_class: Any, name: str) -> Any:
    """Return a copy of the option field `name` of `config_class`."""
    original = config_class.__dataclass_fields__[name]
    return field(default=original.default, metadata=original.metadata)


def list_option_fields(config_class: Any) -> list[Field[Any]]:
    """Return the option fields of `config_class` and of the configs that it is composed of."""
    return [
        option_field
        for member in fields(config_class)
        for option_field in ([member] if member.metadata else list_option_fields(member.type))
    ]


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def validate_fields(config: Any) -> None:
    """Raise InputError if an option of `config` has a bad value. Paths become text, and integers become floats."""
    for option_field in (member for member in fields(config) if member.metadata):
        name, value_type, allowed = option_field.name, option_field.metadata["type"], option_field.metadata["allowed"]
        value = getattr(config, name)
        if isinstance(value, os.PathLike):
            object.__setattr__(config, name, value := os.fspath(value))
        elif value_type is float and type(value) is int:
            object.__setattr__(config, name, value := float(value))
        if value is not None and (type(value) is not value_type or (allowed and value not in allowed)):
            raise InputError(f"{format_flag(name)} must be {describe_values(value_type, allowed)}, not {value!r}.")


def describe_values(value_type: type, allowed: Any) -> str:
    if isinstance(allowed, range):
        return f"an integer from {allowed[0]} to {allowed[-1]:,}"
    if isinstance(allowed, Interval):
        return f"a number from {allowed.low:g} to {allowed.high:g}"
    return f"one of {', '.join(map(str, allowed))}" if allowed else f"of type {value_type.__name__}"


class GroupedOption(click.Option):
    def __init__(self, *arguments: Any, help_group: str, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.help_group = help_group


class GroupedCommand(click.Command):
    """A command whose --help lists each GroupedOption under its `help_group`."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (help_record := parameter.get_help_record(ctx)):
                groups.setdefault(getattr(parameter, "help_group", "Options"), []).append(help_record)
        for title, help_records in groups.items():
            with formatter.section(title):
                formatter.write_dl(help_records)


def add_options(
    option_fields: Iterable[Field[Any]], help_group: str = "Options", multiple: bool = False
) -> Callable[[Command], Command]:
    """Return a decorator that adds a click option for each field. An option that is not given is passed as None."""

    def decorate_command(command: Command) -> Command:
        for option_field in reversed(list(option_fields)):
            metadata, flag = option_field.metadata, format_flag(option_field.name)
            keywords: dict[str, Any] = {"type": metadata["type"], "multiple": multiple}
            if metadata["type"] is bool:
                keywords = {"is_flag": True, "default": None}
                flag += "" if option_field.default is None else f"/{format_flag('no_' + option_field.name)}"
            elif metadata["type"] is dict:
                keywords |= {"type": json.loads, "metavar": "JSON"}
            elif metadata["type"] is str and metadata["allowed"]:
                keywords["type"] = click.Choice(metadata["allowed"])
            add_option = click.option(flag, cls=GroupedOption, help_group=help_group, help=metadata["help"], **keywords)
            command = add_option(command)
        return command

    return decorate_command
