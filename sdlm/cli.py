"""The `sdlm` command. It imports each subcommand on demand, and turns errors into messages and exit statuses."""

import errno
import sys
from importlib import import_module
from typing import Any

import click

from . import __version__
from .console import escape_control_characters
from .errors import InputError
from .interrupts import INTERRUPTED_EXIT_STATUS

COMMANDS = {
    "build": "sdlm.builder.cli",
    "verify": "sdlm.verifier.cli",
    "eval": "sdlm.harness.cli",
    "select": "sdlm.harness.cli",
    "train": "sdlm.harness.training.cli",
    "push": "sdlm.builder.cli",
    "label": "sdlm.builder.cli",
    "audit": "sdlm.builder.cli",
    "score": "sdlm.harness.cli",
    "report": "sdlm.harness.reports.cli",
    "cube": "sdlm.harness.cli",
    "fetch": "sdlm.builder.cli",
    "generate": "sdlm.builder.cli",
}


class CommandError(click.ClickException):
    exit_code = 2


class RootGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        members = vars(import_module(COMMANDS[cmd_name])).values()
        return next(member for member in members if isinstance(member, click.Command) and member.name == cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [normalize_option_name(argument) for argument in args])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            reject_conflicting_options(command, arguments, ctx)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits without a message
        except (InputError, OSError) as error:
            message = str(error)
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                message += ". Free some disk space, and run the command again."
            raise CommandError(escape_control_characters(message)) from error
        except MemoryError as error:
            raise CommandError("Out of memory. Free some memory, or split the input.") from error
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED_EXIT_STATUS)


def normalize_option_name(argument: str) -> str:
    """Return `argument` with dashes in its option name: `--source_dir=a_b` becomes `--source-dir=a_b`."""
    name, equals, value = argument.partition("=")
    return name.replace("_", "-") + equals + value if name.startswith("--") else argument


def reject_conflicting_options(command: click.Command, arguments: list[str], parent: click.Context) -> None:
    """Raise UsageError if `arguments` give different values to a single-valued option of `command` or a subcommand.

    Click would silently keep the last value.
    """
    context = click.Context(command, parent, info_name=command.name)
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    collector = click.Command(command.name, params=list(map(create_repeatable_option, options)), add_help_option=False)
    parsed = collector.make_context(
        command.name,
        list(arguments),
        resilient_parsing=True,  # `command` itself reports every other usage error
        ignore_unknown_options=True,
        allow_interspersed_args=command.allow_interspersed_args,
    )
    for option in options:
        raw_values = parsed.params[option.name] or ()
        if len(raw_values) > 1 and not option.multiple:
            values = [option.type_cast_value(context, raw_value) for raw_value in raw_values]
            if any(value != values[0] for value in values[1:]):
                flags = "/".join([*option.opts, *option.secondary_opts])
                message = f"{flags} takes one value, but got {' and '.join(map(repr, raw_values))}. Pass it once."
                raise click.UsageError(message, context)
    if isinstance(command, click.Group) and parsed.args:
        subcommand_name, *subcommand_arguments = parsed.args
        if subcommand := command.get_command(context, subcommand_name):
            reject_conflicting_options(subcommand, subcommand_arguments, context)


def create_repeatable_option(option: click.Option) -> click.Option:
    """Return an option with the syntax of `option` that collects the unconverted value of every occurrence."""
    declarations = [option.name, *option.opts, *(f" /{flag}" for flag in option.secondary_opts)]
    is_flag = True if option.is_flag or option.count else None  # False would make the value optional
    return click.Option(declarations, multiple=True, is_flag=is_flag, nargs=option.nargs)


@click.group(cls=RootGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="sdlm")
def main() -> None:
    """Build leakage-audited Sudoku splits, prove them clean, and score models on them.

    \b
    Example:
      sdlm build --seed 0 && sdlm verify && sdlm eval --split test_ood_confirm
    """
