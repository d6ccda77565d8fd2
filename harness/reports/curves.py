"""Accuracy against test-time compute: over the runs of a sweep, over samples, and over a search's rounds."""

import math
import re
from collections import Counter
from typing import NamedTuple

from ..api.spec import RUNTIME_SETTINGS, hash_json
from ..metrics.specs import PASS_AT_PREFIX, SOLVED_IN_PREFIX
from .names import IDENTITY_SETTINGS, merge_names, select_readable_settings
from .rankings import Estimate, Ranking, RankingEntry, group_by_key

COST_METRICS = ("flops", "passes", "tokens", "seconds")  # a curve's cost is the first that all of its runs report


class CostCurve(NamedTuple):
    """Entries of one model that differ only in one setting."""

    name: str
    cost_metric: str
    entries: list[RankingEntry]  # cheapest first


def create_cost_curves(ranking: Ranking) -> list[CostCurve]:
    """Return a curve for each sweep, and a curve of one point for each other model whose cost is comparable.

    A model without a sweep is included if it has the cost metric of a sweep, or if it and another model report FLOPs.
    """
    curves = []
    for entries in group_by_key(ranking.entries, get_model_key):
        if cost_metric := next((name for name in COST_METRICS if all(get_cost(e, name) for e in entries)), None):
            for sweep in split_into_sweeps(sorted(entries, key=lambda e: get_cost(e, cost_metric)), cost_metric):
                curves.append(CostCurve(format_curve_name(sweep), cost_metric, sweep))
    shown_metrics = {curve.cost_metric for curve in curves if len(curve.entries) > 1}
    if Counter(curve.cost_metric for curve in curves)["flops"] > 1:
        shown_metrics.add("flops")
    return [
        curve
        for curve in curves
        if curve.cost_metric in shown_metrics and (len(curve.entries) > 1 or not curve.entries[0].is_reference)
    ]


def format_curve_name(sweep: list[RankingEntry]) -> str:
    """Return what the names in `sweep` share, without a suffix that holds only the swept setting."""
    name = merge_names([entry.name for entry in sweep])
    return re.sub(r"(?<=.)( \[\w+ \*\]| \(\w+=\*\)|\*)$", "", name) if len(sweep) > 1 else name


def get_model_key(entry: RankingEntry) -> frozenset[str]:
    """Return a key that is equal for entries with the same code and weights, on the same backend."""
    names = sorted({"policy", "selector", *IDENTITY_SETTINGS, *RUNTIME_SETTINGS})
    return frozenset(hash_json([run.settings.get(name) for name in names]) for run in entry.runs)


def split_into_sweeps(entries: list[RankingEntry], cost_metric: str) -> list[list[RankingEntry]]:
    """Return groups of `entries` in which one setting varies: the one that changes `cost_metric` the most."""

    def group_along(swept_name: str) -> list[list[RankingEntry]]:
        return group_by_key(
            entries, lambda entry: hash_json(select_readable_settings(entry.shared_settings) | {swept_name: None})
        )

    def measure_spans(sweeps: list[list[RankingEntry]]) -> tuple[float, int]:
        ratios = (get_cost(sweep[-1], cost_metric) / get_cost(sweep[0], cost_metric) for sweep in sweeps)
        return sum(map(math.log, ratios)), -len(sweeps)

    names = sorted({name for entry in entries for name in select_readable_settings(entry.shared_settings)})
    return max(map(group_along, names), key=measure_spans)


def get_cost(entry: RankingEntry, cost_metric: str) -> float:
    """Return the mean cost of one puzzle, with all its samples, or 0 if `entry` does not report it."""
    estimate = entry.estimate_metric(cost_metric)
    return estimate.value if estimate else 0


def estimate_final_accuracy(entry: RankingEntry) -> Estimate | None:
    """Return the accuracy of one final answer for each puzzle, which for several samples is their majority vote."""
    return entry.estimate_metric("majority_solved") or entry.estimate_metric(entry.median_run.headline)


def get_pass_curve(entry: RankingEntry) -> dict[int, Estimate]:
    """Return pass@k by k. It is empty unless the policy drew several samples."""
    return estimate_numbered_metrics(entry, PASS_AT_PREFIX)


def get_budget_curve(entry: RankingEntry) -> dict[int, Estimate]:
    """Return the share of boards solved within each number of rounds. It is empty unless the task counts rounds."""
    curve = estimate_numbered_metrics(entry, SOLVED_IN_PREFIX)
    if curve and "budget" in entry.shared_settings and (solved := entry.estimate_metric("solved")):
        curve[entry.shared_settings["budget"]] = solved
    return curve


def estimate_numbered_metrics(entry: RankingEntry, prefix: str) -> dict[int, Estimate]:
    names = (name for name in entry.median_run.scores["overall"] if name.startswith(prefix))
    return {int(name.removeprefix(prefix)): estimate for name in names if (estimate := entry.estimate_metric(name))}
