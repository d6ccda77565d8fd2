"""The `train` commands."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sdlm.console import print_json, print_result, print_table
from sdlm.read_options import Command

from .. import training
from ..api.fields import add_options, list_option_fields
from .config import CellSettings, Destination, DiffusionSettings, PairwiseSettings, RunSettings, SelectorSettings

if TYPE_CHECKING:
    from .history import TrainingResult


@click.group()
def train() -> None:
    """Train a policy on a release.

    To resume an interrupted run, repeat its command.

    \b
    Example:
      sdlm train cell --preset tiny
    """


def register_training_command(settings_class: type[RunSettings]) -> Callable[[Command], click.Command]:
    """Return a decorator that makes a function a subcommand of `train`, with the options of `settings_class`."""

    def decorate_command(command: Command) -> click.Command:
        for add_option in (
            add_options(list_option_fields(settings_class)),
            add_options(list_option_fields(Destination)),
            click.option("--json", "as_json", is_flag=True, help="Print the best checkpoint and all scores as JSON."),
            click.option("--data", default="release", help="A release: a directory or a Hub dataset."),
            click.option("--preset", help=f"{', '.join(settings_class.list_presets())}, or a TOML file."),
        ):
            command = add_option(command)
        return train.command()(command)

    return decorate_command


def print_training_result(result: TrainingResult, as_json: bool) -> None:
    from .history import format_results_table, serialize_history

    if os.environ.get("RANK", "0") != "0":  # only the main process of a distributed launch prints
        return
    if as_json:
        history = serialize_history(result.history)
        print_json({"checkpoint": str(result.checkpoint), "run": str(result.run_directory), "history": history})
    else:
        print_table(*format_results_table(result.history))
        print_result(f"\nThe best checkpoint on validation is {result.checkpoint}")


@register_training_command(CellSettings)
def cell(as_json: bool, **options: Any) -> None:
    """Train a cell policy through the latent curriculum.

    \b
    Example:
      sdlm train cell --preset tiny
      accelerate launch -m sdlm train cell --preset bt_rr03_adapt
    """
    print_training_result(training.train_cell(**options), as_json)


@register_training_command(DiffusionSettings)
def diffusion(as_json: bool, **options: Any) -> None:
    """Train a masked or recurrent diffusion solver.

    \b
    Example:
      sdlm train diffusion --preset tiny
      sdlm train diffusion --preset recurrent
      sdlm train diffusion --preset transformer --layers 16
    """
    print_training_result(training.train_diffusion(**options), as_json)


@register_training_command(PairwiseSettings)
def pairwise(as_json: bool, **options: Any) -> None:
    """Fit a pairwise energy model to the training solutions. It takes seconds, and needs no torch.

    \b
    Example:
      sdlm train pairwise
    """
    print_training_result(training.train_pairwise(**options), as_json)


@register_training_command(SelectorSettings)
def selector(as_json: bool, **options: Any) -> None:
    """Train a SAT variable selector to imitate lookahead.

    --data can also be a directory of DIMACS files, or a file of labeled states.

    \b
    Example:
      sdlm train selector --preset tiny --data formulas
    """
    print_training_result(training.train_selector(**options), as_json)


@train.command()
@click.argument("run_directory", type=click.Path(path_type=Path))
@click.option("--push-to", "repository", required=True, help="A model repository, as owner/name; private if new.")
def upload(run_directory: Path, repository: str) -> None:
    """Upload a run's checkpoints and results to the Hub, without training.

    \b
    Example:
      sdlm train upload trained/cell/checkpoints/tiny-seed0 --push-to my-lab/runs
    """
    from .uploads import upload_run

    upload_run(run_directory, repository, f"The files in {run_directory} are unchanged. Run this command again.")
