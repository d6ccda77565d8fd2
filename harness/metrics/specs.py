"""The label, unit and direction of every metric. Tasks compute the values."""

from dataclasses import dataclass
from enum import Enum, auto


class Unit(Enum):
    SHARE = auto()  # a fraction, shown as a percentage, with a Wilson interval
    COUNT = auto()  # a mean for one row, with a normal interval
    SECONDS = auto()


class Visibility(Enum):
    """When tables have a column for a metric. JSON output always has every metric."""

    ALWAYS = auto()
    IN_SETS_MODE = auto()
    IF_NONZERO = auto()
    UNLESS_REFERENCE = auto()  # but also for a reference policy under `--empties`
    NEVER = auto()


@dataclass(frozen=True)
class MetricSpec:
    label: str
    unit: Unit = Unit.SHARE
    higher_is_better: bool = True
    visibility: Visibility = Visibility.ALWAYS
    tie_break_rank: int | None = None  # selection breaks ties by these metrics, lowest rank first


# In the order of a table's columns.
METRICS = {
    "no_decision": MetricSpec("no decision", visibility=Visibility.IF_NONZERO),
    "agreement": MetricSpec("agreement"),
    "chance": MetricSpec("chance"),
    "agreement_top5": MetricSpec("top 5"),
    "chance_top5": MetricSpec("top-5 chance"),
    "expert_score": MetricSpec("expert score"),
    "solved": MetricSpec("solved"),
    "majority_solved": MetricSpec("majority"),
    "fill_solved": MetricSpec("by fill"),
    "cell_accuracy": MetricSpec("cells"),
    "exact_set": MetricSpec("exact sets"),
    "all_exact": MetricSpec("all exact", visibility=Visibility.IN_SETS_MODE),
    "precision": MetricSpec("precision", visibility=Visibility.IN_SETS_MODE),
    "recall": MetricSpec("recall", visibility=Visibility.IN_SETS_MODE),
    "contains_solution": MetricSpec("has digit", visibility=Visibility.IN_SETS_MODE),
    "parse_rate": MetricSpec("parsed", visibility=Visibility.NEVER),
    "missing": MetricSpec("missing", higher_is_better=False, visibility=Visibility.NEVER),
    "unparsable": MetricSpec("unparsable", higher_is_better=False, visibility=Visibility.UNLESS_REFERENCE),
    "truncated": MetricSpec("truncated", higher_is_better=False, visibility=Visibility.IF_NONZERO),
    "refused": MetricSpec("refused", higher_is_better=False, visibility=Visibility.IF_NONZERO),
    "cut": MetricSpec("states cut", higher_is_better=False, visibility=Visibility.IF_NONZERO),
    "capped": MetricSpec("capped", higher_is_better=False, visibility=Visibility.IF_NONZERO),
    "nodes": MetricSpec("nodes", Unit.COUNT, higher_is_better=False, tie_break_rank=3),
    "conflicts": MetricSpec("conflicts", Unit.COUNT, higher_is_better=False),
    "hardest_cube": MetricSpec("hardest cube", Unit.COUNT, higher_is_better=False),
    "uncubed_conflicts": MetricSpec("uncubed", Unit.COUNT, higher_is_better=False),
    "variables": MetricSpec("variables", Unit.COUNT, visibility=Visibility.NEVER),
    "input_tokens": MetricSpec("input tokens", Unit.COUNT, visibility=Visibility.NEVER),
    "empties": MetricSpec("empties", Unit.COUNT, visibility=Visibility.UNLESS_REFERENCE),
    "rounds": MetricSpec("rounds", Unit.COUNT, higher_is_better=False, tie_break_rank=2),
    "passes": MetricSpec("passes", Unit.COUNT, higher_is_better=False, tie_break_rank=0),
    "tokens": MetricSpec("tokens", Unit.COUNT, False, Visibility.IF_NONZERO, tie_break_rank=1),
    "flops": MetricSpec("FLOPs", Unit.COUNT, False, Visibility.IF_NONZERO, tie_break_rank=4),
    "seconds": MetricSpec("time", Unit.SECONDS, higher_is_better=False),  # no tie break, since it would not repeat
}
SOLVED_IN_PREFIX = "solved_in_"  # followed by a number of rounds
PASS_AT_PREFIX = "pass_at_"  # followed by a number of samples


def get_metric_spec(name: str) -> MetricSpec:
    if name.startswith(SOLVED_IN_PREFIX):
        return MetricSpec(name.replace("_", " "), visibility=Visibility.NEVER)
    if name.startswith(PASS_AT_PREFIX):
        return MetricSpec(f"pass@{name.removeprefix(PASS_AT_PREFIX)}", visibility=Visibility.NEVER)
    return METRICS[name]
