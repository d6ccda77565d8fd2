"""`select`: choose among configurations on the validation split alone."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from sdlm.errors import InputError
from sdlm.keywords import check_keywords
from sdlm.read_options import ReadOptions

from .api.task import get_comparison_key
from .datasets.loading import load_dataset
from .executors.factory import open_executor
from .executors.sharding import parse_shard
from .metrics.specs import METRICS
from .policies.grid import expand_option_grid, list_option_names, reject_objects_on_workers
from .policies.registry import is_policy_named
from .runner import EvaluationResult, rename_specs, resolve_distinct_specs, run_evaluations
from .storage import ledger
from .storage.runs import Run


class Selection(NamedTuple):
    winner: Run  # with several training seeds, the median of `winners`
    runs: list[Run]  # best first
    winners: list[Run]  # one for each training seed, best first

    def __repr__(self) -> str:
        return f"Selection(winner={self.winner!r}, runs={len(self.runs)}, winners={len(self.winners)})"


def select(
    split: str = "validation",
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
) -> Selection | None:
    """Score every combination of the `options` that are lists on the same rows, and record the best in the ledger.

    `name` replaces the default name in tables, also when `evaluate` scores the winners. Return None only while
    a run waits for other shards.
    """
    check_keywords(select, options, list_option_names())
    if split != "validation":
        raise InputError(f"Selection uses the validation split, never {split}. Select there, then run `sdlm eval`.")
    option_grid, own_shard = expand_option_grid(options), parse_shard(shard)
    reject_objects_on_workers(option_grid, workers)
    if not is_policy_named(option_grid[0]):
        raise InputError("There is nothing to select among. Name candidates with --model, --adapter or --policy.")
    dataset = load_dataset(data, split, ReadOptions(puzzle_column, solution_column, first_digit)).sample_rows(limit)
    with open_executor(workers, ray_address) as executor:
        specs = rename_specs(resolve_distinct_specs(option_grid, executor), name)
        if len({get_comparison_key(spec.task.headline, spec.settings) for spec in specs}) > 1:
            raise InputError("These configurations have different tasks. Give one --empties, and for sets one --stage.")
        results = run_evaluations(specs, dataset, Path(runs_dir), executor, own_shard)
    if len(results) < len(specs):
        return None
    ranking = sorted(results, key=lambda result: (-compute_selection_score(result.run), list_costs(result.run)))
    winners, row_count = pick_winners(ranking), ranking[0].run.record.dataset.row_count
    winner_specs, candidate_specs = [winner.spec for winner in winners], [result.spec for result in results]
    ledger.record_selection(winner_specs, candidate_specs, dataset, row_count, Path(runs_dir), name)
    return Selection(winners[len(winners) // 2].run, [r.run for r in ranking], [w.run for w in winners])


def compute_selection_score(run: Run) -> float:
    """Return the mean of the buckets' headline scores, so that each bucket has the same weight."""
    values = [bucket[run.headline] for bucket in run.scores["buckets"].values()]
    return round(fmean([value for value in values if value is not None] or [0]), 12)


def list_costs(run: Run) -> list[float]:
    """Return the values that break a tie, most important first."""
    ranked = sorted((spec.tie_break_rank, name) for name, spec in METRICS.items() if spec.tie_break_rank is not None)
    return [run.scores["overall"].get(name) or 0 for _, name in ranked]


def pick_winners(ranking: list[EvaluationResult]) -> list[EvaluationResult]:
    """Return the best of `ranking` for each training seed, since the best over all seeds would only be the luckiest.

    Seeds count for recipes that were trained with several. Any other candidate competes under every seed.
    """
    seeds_by_recipe = defaultdict(set)
    for spec, _ in ranking:
        seeds_by_recipe[spec.training.get("recipe")].add(spec.training.get("seed"))
    winners, decided_seeds = list[EvaluationResult](), set[int]()
    all_seeds = {seed for seeds in seeds_by_recipe.values() if len(seeds) > 1 for seed in seeds}
    for result in ranking:
        training = result.spec.training
        if len(seeds_by_recipe[training.get("recipe")]) == 1:  # it wins under every remaining seed
            return [*winners, result]
        if training["seed"] not in decided_seeds:
            winners.append(result)
            decided_seeds.add(training["seed"])
        if decided_seeds == all_seeds:
            break
    return winners
