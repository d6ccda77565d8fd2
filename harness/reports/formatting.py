"""Metric values and run notes as text, for the terminal and for reports."""

from collections.abc import Iterator

from ..metrics.specs import METRICS, Unit, Visibility, get_metric_spec
from ..storage.runs import Run

DISTRIBUTION_LABELS = {
    "in": "in distribution",
    "out": "out of distribution",
    "revealed": "with cells revealed",
    "unrated": "all",
}
SI_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
NO_DECISION_NOTE = "Where unit propagation leaves a selector no decision, a puzzle counts in n and in no other metric."


def format_magnitude(value: float) -> str:
    """Return `value` to three significant digits, with an SI prefix from 1,000 on."""
    rounded_value = float(f"{value:.3g}")
    exponent = sum(rounded_value >= 1000**power for power in range(1, len(SI_PREFIXES)))
    return f"{rounded_value / 1000**exponent:g}{SI_PREFIXES[exponent]}"


def format_value(metric: str, value: float) -> str:
    if metric == "flops":
        return format_magnitude(value)
    match get_metric_spec(metric).unit:
        case Unit.SHARE:
            return f"{value:.1%}"
        case Unit.COUNT:
            return f"{value:,.1f}"
        case Unit.SECONDS:
            return f"{value:.2f} s" if value >= 0.1 else f"{1000 * value:.2f} ms"


def format_number(metric: str, value: float) -> str:
    """Return `value` without its unit, and a share in percentage points."""
    return f"{100 * value if get_metric_spec(metric).unit is Unit.SHARE else value:,.1f}"


def format_interval(metric: str, low: float, high: float) -> str:
    return f"[{format_number(metric, low)}, {format_number(metric, high)}]"


def format_p_value(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def has_interval_column(metric: str, run: Run) -> bool:
    return metric in (run.headline, "nodes")


def list_visible_metrics(runs: list[Run]) -> list[str]:
    """Return the metrics that a table of `runs` has a column for."""
    return [metric for metric in METRICS if any(is_visible(metric, run) for run in runs)]


def is_visible(metric: str, run: Run) -> bool:
    if metric not in run.scores["overall"]:
        return False
    return {
        Visibility.ALWAYS: True,
        Visibility.IN_SETS_MODE: run.settings.get("mode") == "sets",
        Visibility.IF_NONZERO: bool(run.scores["overall"][metric]),
        Visibility.UNLESS_REFERENCE: not run.record.is_reference or bool(run.settings.get("empties")),
        Visibility.NEVER: False,
    }[METRICS[metric].visibility]


def list_notes(run: Run) -> Iterator[str]:
    """Yield what a reader must know to interpret the scores of `run`."""
    if exclusions := run.record.exclusions:
        yield "puzzles left out: " + ", ".join(f"{count:,} {reason}" for reason, count in exclusions.items())
    if "empties" in run.record.training:
        empties = run.record.training["empties"]
        yield f"trained on {'whole puzzles' if empties is None else f'{empties} empty cells'}"
    if status := run.get_ledger_status():
        verdict = "selected on validation beforehand" if status.selected else "NOT selected on validation beforehand"
        if selection := run.record.selection:
            rows = f"{selection.row_count:,} {'row' if selection.row_count == 1 else 'rows'}"
            verdict += f" ({rows}, best of {selection.candidate_count:,})"
        yield f"{verdict}; configurations that have seen this split: {status.configurations_seen}"
