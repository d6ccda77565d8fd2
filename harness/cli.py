"""The commands `eval`, `select`, `score` and `cube`. Anything slow to import is imported on use."""

import sys
from collections.abc import Callable
from itertools import batched
from pathlib import Path
from typing import Any

import click

from sdlm import harness
from sdlm.console import print_json, print_result
from sdlm.read_options import Command, add_read_options

from .api.fields import GroupedCommand, GroupedOption, add_options, list_option_fields, reuse_option
from .api.options import SamplingConfig
from .policies.plugins.config import PluginConfig
from .policies.registry import POLICY_KINDS, group_option_fields
from .policies.selector.config import CubingConfig

SATISFIABLE_EXIT_STATUS, UNSATISFIABLE_EXIT_STATUS = 10, 20  # the convention of SAT solvers
LITERALS_PER_LINE = 20
POLICY_LIST = f"Built-in policies: {', '.join(POLICY_KINDS)}."

split_option = click.option("--split", help="train, validation, test or test_ood_confirm.")
data_option = click.option("--data", default="release", help="A release, a Hub dataset, a puzzle file or a directory.")
limit_option = click.option("--limit", type=int, help="Use a fixed sample, spread over buckets and subranges.")
runs_dir_option = click.option(
    "--runs-dir", type=click.Path(path_type=Path), default="runs", help="Where runs are stored."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print every metric as JSON.")


def add_evaluation_options(command: Command) -> Command:
    """Add the options that `eval` and `select` share. Every policy option can be repeated."""
    decorators: list[Callable[[Command], Command]] = [
        data_option,
        add_read_options,
        limit_option,
        click.option("--name", help="The name in tables. It does not change a run's identity."),
        runs_dir_option,
        click.option("--shard", metavar="I/N", help="Run part I of N, from 0. The last part to end merges them."),
        click.option("--workers", type=int, help="Run on this many Ray workers, each with its own GPU."),
        click.option("--ray-address", help="The cluster for --workers. Default: RAY_ADDRESS, else this machine."),
        json_option,
        *list_policy_option_decorators(),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def list_policy_option_decorators() -> list[Callable[[Command], Command]]:
    """Return a decorator for each heading of --help. Sampling has its own, since several policies share it."""
    sampling_fields = list_option_fields(SamplingConfig)
    groups = {
        heading: [option_field for option_field in fields if option_field not in sampling_fields]
        for heading, fields in group_option_fields().items()
    }
    return [
        *(add_options(fields, f"{heading} options", multiple=True) for heading, fields in groups.items()),
        add_options(sampling_fields, "Sampling options", multiple=True),
        click.option(
            "--option",
            cls=GroupedOption,
            help_group="Custom policy options",
            multiple=True,
            metavar="KEY=VALUE",
            help=reuse_option(PluginConfig, "option").metadata["help"],
        ),
    ]


@click.command("eval", cls=GroupedCommand, epilog=POLICY_LIST)
@split_option
@add_evaluation_options
def evaluate(as_json: bool, **options: Any) -> None:
    """Score a policy on a split.

    With no policy named, this scores what `sdlm select` chose, and the reference policies. Repeat a policy option to
    score each value; on a test split that is allowed only for reference policies.

    \b
    Example:
      sdlm eval --split test_ood_confirm
      sdlm eval --split validation --adapter my-lora --prompt default --stage 2 --latent-steps 2
    """
    from .reports.terminal import print_runs, summarize_runs

    runs = harness.evaluate(**options)
    if as_json:
        print_json(summarize_runs(runs))
    elif runs:
        print_runs(runs)


@click.command(cls=GroupedCommand, epilog=POLICY_LIST)
@click.option("--split", default="validation", help="Only validation is allowed.")
@add_evaluation_options
def select(as_json: bool, **options: Any) -> None:
    """Choose the best configuration on validation.

    Repeat a policy option to try each value. A directory of checkpoints stands for all of them. With several training
    seeds, each seed gets a winner.

    \b
    Example:
      sdlm select --adapter my-loras --prompt default --stage 2 --latent-steps 0 --latent-steps 2
      sdlm select --policy mine.py:load --model checkpoints --option steps=8 --option steps=32
    """
    from .reports.terminal import print_selection, summarize_selection

    selection = harness.select(**options)
    if as_json:
        print_json(summarize_selection(selection))
    elif selection:
        print_selection(selection)


@click.command()
@click.argument("predictions", type=click.Path(path_type=Path))
@split_option
@data_option
@click.option("--prediction-column", metavar="NAME", help="The boards' column, or a path such as resps.0.")
@add_read_options
@click.option("--samples", type=int, metavar="N", help="Score each puzzle's first N boards.  [default: all]")
@limit_option
@click.option("--name", help="The run's name in tables.  [default: the file's name]")
@runs_dir_option
@json_option
def score(as_json: bool, **options: Any) -> None:
    """Score boards that were predicted elsewhere.

    PREDICTIONS has a column `prediction` (or `predict`, or `board`), and a column `puzzle` or the solution as `label`.
    A prediction is a grid, or free text whose last grid counts. A puzzle without a prediction counts
    as unsolved. Several boards for each puzzle give their mean accuracy, pass@k and majority vote.

    \b
    Example:
      sdlm score generated_predictions.jsonl --split test
    """
    from .reports.terminal import print_runs

    run = harness.score(**options)
    if as_json:
        print_json({"runs": [run.to_json()]})
    else:
        print_runs([run])


@click.command()
@click.argument("formula", metavar="FILE.cnf", type=click.Path(path_type=Path, allow_dash=True))
@click.option("--output", type=click.Path(path_type=Path), help="Write the iCNF here, not to standard output.")
@click.option("--solve", is_flag=True, help="Solve the cubes with CaDiCaL. Exits 10 if satisfiable, 20 if not.")
@add_options(field for field in list_option_fields(CubingConfig) if field.name != "policy")
def cube(**options: Any) -> None:
    """Split a DIMACS formula into cubes, and optionally solve them.

    The default selector is lookahead.

    \b
    Example:
      sdlm cube formula.cnf --depth 8 --output formula.icnf
      sdlm cube formula.cnf --model my-selector --solve
    """
    result = harness.cube(**options)
    if result.verdict is None:
        if not options["output"]:
            sys.stdout.write(result.format_icnf())
        return
    if result.verdict.model is None:
        print_result("s UNSATISFIABLE")
        sys.exit(UNSATISFIABLE_EXIT_STATUS)
    print_result("s SATISFIABLE")
    for literals in batched([*result.verdict.model, 0], LITERALS_PER_LINE, strict=False):
        print_result("v " + " ".join(map(str, literals)))
    sys.exit(SATISFIABLE_EXIT_STATUS)
