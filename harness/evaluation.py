"""`evaluate`: score policies on a split."""

from pathlib import Path
from typing import Any

from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.keywords import check_keywords
from sdlm.read_options import ReadOptions
from sdlm.release import TEST_SPLITS

from .api.fields import format_flag
from .api.options import Options
from .api.spec import PolicySpec
from .datasets.dataset import Dataset
from .datasets.loading import load_dataset
from .executors.base import Executor, ExecutorError
from .executors.factory import open_executor
from .executors.sharding import parse_shard
from .policies.grid import expand_option_grid, list_option_names, reject_objects_on_workers
from .policies.registry import REFERENCE_POLICIES, is_policy_named
from .policies.selector.config import REFERENCE_SELECTORS
from .runner import load_provisional_spec, rename_specs, resolve_distinct_specs, run_evaluations
from .storage import ledger, ledger_files
from .storage.runs import Run


def evaluate(
    split: str | None = None,
    data: str | Path = "release",
    limit: int | None = None,
    runs_dir: str | Path = "runs",
    shard: str | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    puzzle_column: str | None = None,
    solution_column: str | None = None,
    first_digit: int | None = None,
    *,
    name: str | None = None,
    **options: Any,
) -> list[Run]:
    """Score the policy that `options` name on `split` of `data`, and return the finished runs.

    An option that is a list gives one run for each value. If `options` name no policy, this scores the winners of
    `select` and the reference policies. A run that still waits for other shards is not returned. `name`
    replaces the default name in tables.
    """
    check_keywords(evaluate, options, list_option_names())
    option_grid, own_shard = expand_option_grid(options), parse_shard(shard)
    reject_objects_on_workers(option_grid, workers)
    dataset = load_dataset(data, split, ReadOptions(puzzle_column, solution_column, first_digit)).sample_rows(limit)
    with open_executor(workers, ray_address) as executor:
        if is_policy_named(option_grid[0]):
            specs = rename_specs(resolve_distinct_specs(option_grid, executor), name)
            reject_grid_on_test_split(specs, dataset)
        else:
            specs = resolve_default_specs(option_grid, dataset, Path(runs_dir), executor, name)
        results = run_evaluations(specs, dataset, Path(runs_dir), executor, own_shard, score_seen_rows=True)
    return [result.run for result in results]


def reject_grid_on_test_split(specs: list[PolicySpec[Any]], dataset: Dataset) -> None:
    if dataset.split in TEST_SPLITS and (model_count := sum(not spec.is_reference for spec in specs)) > 1:
        raise InputError(
            f"These options name {model_count} configurations, and the zero-shot protocol allows no grid on "
            f"{dataset.split}. Pass them to `sdlm select`, then run `sdlm eval --split {dataset.split}`."
        )


def resolve_default_specs(
    option_grid: list[Options], dataset: Dataset, runs_dir: Path, executor: Executor, run_name: str | None
) -> list[PolicySpec[Any]]:
    """Return the selected winners, called `run_name`, then the reference policies with each of `option_grid`."""
    winners = rename_specs(resolve_winners(dataset, runs_dir, executor), run_name)
    if run_name is not None and not winners:
        raise InputError("--name needs a policy to name. Add --policy, --model or --adapter, or run `sdlm select`.")
    if winners and (flags := [format_flag(name) for name, value in option_grid[0].items() if value is not False]):
        raise InputError(f"{winners[0].name} runs as it was selected. Remove {' and '.join(flags)}, or name a policy.")
    name, values = (
        ("policy", REFERENCE_POLICIES) if dataset.input_kind == "puzzle" else ("selector", REFERENCE_SELECTORS)
    )
    references = [executor.resolve_spec(options | {name: value}) for options in option_grid for value in values]
    return list({spec.key: spec for spec in winners + references}.values())


def resolve_winners(dataset: Dataset, runs_dir: Path, executor: Executor) -> list[PolicySpec[Any]]:
    """Return the winners of the selections in `runs_dir` that are unchanged, with a notice for any other."""
    entries, specs = ledger.list_winners(dataset, runs_dir), []
    if not entries and ledger.read_runs_directory_id(runs_dir):
        print_notice(f"No selection in {runs_dir} was made on this data's validation split. Name a winner to score it.")
    for entry in entries:
        try:
            spec = load_provisional_spec(executor.resolve_spec(entry.options), runs_dir, executor)
            if spec.key != ledger_files.read_aliases().get(entry.key, entry.key):
                raise InputError("Its code or files have changed since. Run `sdlm select` again.")
            specs += rename_specs([spec], entry.given_name)
        except ExecutorError:
            raise
        except InputError as error:
            print_notice(f"Skipping {entry.policy_name}, which was selected earlier. {error}")
    return specs
