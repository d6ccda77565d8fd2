"""The output of `eval`, `select` and `score`: tables, or JSON."""

import textwrap
from collections.abc import Iterator
from itertools import pairwise, zip_longest
from statistics import fmean, stdev
from typing import Any, NamedTuple

from sdlm.console import print_result, print_table

from ..metrics.scores import GroupScores
from ..metrics.specs import METRICS, PASS_AT_PREFIX, get_metric_spec
from ..selection import Selection, compute_selection_score
from ..storage.comparison import Comparison, compare
from ..storage.runs import Run
from .formatting import (
    DISTRIBUTION_LABELS,
    NO_DECISION_NOTE,
    format_interval,
    format_number,
    format_p_value,
    format_value,
    has_interval_column,
    list_notes,
    list_visible_metrics,
)
from .names import disambiguate_names, merge_names
from .rankings import get_headline_value, group_by_key

NAME_COLUMN_WIDTH = 32
ALL_ROWS_LABEL = "all rows*"
ALL_ROWS_NOTE = "* Includes the puzzles seen in training. Use it only to match published numbers."


class SeedSummary(NamedTuple):
    """The headline metric over the winners of one selection, one for each training seed."""

    policy: str
    seeds: int
    measure: str
    mean: float
    spread: float  # the standard deviation


def summarize_runs(runs: list[Run]) -> dict[str, Any]:
    return {
        "runs": [run.to_json() for run in runs],
        "comparisons": [comparison._asdict() for comparison in compare_neighbors(runs)],
        "seed_summaries": [summary._asdict() for summary in summarize_seeds(runs)],
    }


def summarize_selection(selection: Selection | None) -> dict[str, Any]:
    if selection is None:
        return {"winner": None, "winners": [], "runs": []}
    return {
        "winner": selection.winner.to_json(),
        "winners": [run.to_json() for run in selection.winners],
        "runs": [run.to_json() for run in selection.runs],
    }


def print_runs(runs: list[Run]) -> None:
    seed_summaries, runs = summarize_seeds(runs), disambiguate_names(runs)
    print_result(f"Split: {runs[0].record.split}. Source: {runs[0].record.source}.\n")
    metrics, rows = list_columns(runs), []
    for run in runs:
        lines = [
            [
                label,
                f"{scores['n']:,}",
                *(format_cell(scores, name, has_interval_column(name, run)) for name in metrics),
            ]
            for label, scores in list_groups(run)
        ]
        name_lines = textwrap.wrap(run.name, NAME_COLUMN_WIDTH, break_long_words=False, break_on_hyphens=False)
        rows += [[name_line or "", *(line or [])] for name_line, line in zip_longest(name_lines, lines)]
    print_table(["policy", "puzzles", "n", *(get_metric_spec(name).label for name in metrics)], rows, 2)
    cost_note = f" Costs are for one puzzle{', with all its samples' if 'majority_solved' in metrics else ''}."
    print_result("\nBrackets hold 95% intervals." + (cost_note if "seconds" in metrics else ""))
    if any(run.all_rows_scores for run in runs):
        print_result(ALL_ROWS_NOTE)
    if "no_decision" in metrics:
        print_result(NO_DECISION_NOTE)
    for pair in compare_neighbors(runs):
        p_value = ("p " if pair.p_value < 0.001 else "p = ") + format_p_value(pair.p_value)
        print_result(
            f"{pair.a} against {pair.b}: {pair.difference:+.1%} {METRICS[pair.measure].label}, paired {p_value}."
        )
    for summary in seed_summaries:
        print_seed_summary(summary)
    print_notes(runs)
    print_result(f"Answers and scores are in {runs[0].path if len(runs) == 1 else runs[0].path.parent}.")


def print_selection(selection: Selection) -> None:
    runs = disambiguate_names(selection.runs)
    best, buckets = runs[0], list(runs[0].scores["buckets"])
    print_result(f"Split: validation. Source: {best.record.source}. Metric: {METRICS[best.headline].label}.\n")
    rows = [
        [run.name, f"{run.scores['overall']['n']:,}", f"{compute_selection_score(run):.1%}"]
        + [format_cell(run.scores["buckets"][bucket], run.headline, with_interval=True) for bucket in buckets]
        + [format_cell(run.scores["overall"], name) for name in ("passes", "seconds")]
        for run in runs
    ]
    print_table(["policy", "n", "mean", *buckets, "passes", "time"], rows)
    print_notes(runs)
    if len(selection.winners) == 1:
        tie_count = sum(compute_selection_score(run) == compute_selection_score(best) for run in runs)
        tie_note = f", the cheapest of {tie_count} that tie" if tie_count > 1 else ""
        print_result(f"\nSelected {best.name}{tie_note}. On a release, `sdlm eval --split test` now scores it.")
        return
    names_by_path = {run.path: run.name for run in runs}
    print_result(
        "\nSelected one winner for each training seed. On a release, `sdlm eval --split test` now scores them."
    )
    for winner in selection.winners:
        print_result(f"  {names_by_path[winner.path]}")
    print_seed_summary(create_seed_summary(selection.winners, list(map(compute_selection_score, selection.winners))))


def list_columns(runs: list[Run]) -> list[str]:
    """Return the visible metrics, with pass@N for each number of samples N before the majority vote."""
    metrics = list_visible_metrics(runs)
    if "majority_solved" in metrics:
        index, sample_counts = metrics.index("majority_solved"), {run.settings.get("samples", 1) for run in runs}
        metrics[index:index] = [f"{PASS_AT_PREFIX}{count}" for count in sorted(sample_counts - {1})]
    return metrics


def list_groups(run: Run) -> Iterator[tuple[str, GroupScores]]:
    """Yield the label and scores of each table row: distributions, buckets, subranges, input lengths, all rows."""
    for distribution, buckets in run.scores["outline"].items():
        yield DISTRIBUTION_LABELS[distribution], run.scores["distributions"][distribution]
        for bucket, subranges in buckets.items():
            yield f"  {bucket}", run.scores["buckets"][bucket]
            for subrange in subranges if subranges != [bucket] else []:
                yield f"    {subrange}", run.scores["subranges"][subrange]
    for length, scores in run.scores.get("lengths", {}).items():
        yield f"{length} characters", scores
    if run.all_rows_scores:
        yield ALL_ROWS_LABEL, run.all_rows_scores["overall"]


def format_cell(scores: GroupScores, metric: str, with_interval: bool = False) -> str:
    if scores.get(metric) is None:
        return ""
    interval = scores["intervals"].get(metric) if with_interval else None
    return format_value(metric, scores[metric]) + (f" {format_interval(metric, *interval)}" if interval else "")


def compare_neighbors(runs: list[Run]) -> list[Comparison]:
    """Return the comparison of each run with the next best that is comparable."""
    ranking = sorted(runs, key=lambda run: (run.comparison_key, -get_headline_value(run)))
    return [compare(a, b) for a, b in pairwise(ranking) if a.comparison_key == b.comparison_key]


def summarize_seeds(runs: list[Run]) -> list[SeedSummary]:
    groups = group_by_key((run for run in runs if run.record.selection), lambda run: run.record.selection)
    return [create_seed_summary(group, list(map(get_headline_value, group))) for group in groups if len(group) > 1]


def create_seed_summary(winners: list[Run], values: list[float]) -> SeedSummary:
    name = merge_names([run.name for run in winners])
    return SeedSummary(name, len(winners), winners[0].headline, fmean(values), stdev(values))


def print_seed_summary(summary: SeedSummary) -> None:
    metric = summary.measure
    print_result(
        f"{summary.policy}, mean and standard deviation over {summary.seeds} training seeds: "
        f"{METRICS[metric].label} {format_value(metric, summary.mean)} ± {format_number(metric, summary.spread)}."
    )


def print_notes(runs: list[Run]) -> None:
    for run in runs:
        for note in list_notes(run):
            print_result(f"{run.name}: {note}.")
