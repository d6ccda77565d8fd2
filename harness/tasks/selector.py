"""The task of a SAT variable selector, on puzzles, formulas or labeled states."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..api.task import Columns, InputKind, MetricTerms, RowMask, Task
from ..sat.heuristics import Selector
from .board import WARM_UP_PUZZLE
from .selector_answers import TOP_COUNT, create_trees, describe_root_choices, run_searches

LENGTH_EDGES = (0, 2000, 4000, 8000, 16_000, 32_000)  # characters of DIMACS text, which no tokenizer affects
LENGTH_NAMES = (*(f"{low:,} to {high - 1:,}" for low, high in pairwise(LENGTH_EDGES)), f"{LENGTH_EDGES[-1]:,} or more")
SEARCH_OUTCOMES = ("expert_score", "solved", "capped")
SEARCH_COSTS = ("nodes", "conflicts", "hardest_cube", "uncubed_conflicts")
WARM_UP_FORMULA = "p cnf 3 2\n1 2 3 0\n-1 -2 -3 0\n"


@dataclass(frozen=True)
class SelectorTask(Task[Selector]):
    """Queries a variable at each root. Unless rows are labeled states, it also cubes and searches each formula."""

    name: ClassVar[str] = "selector"

    depth: int  # of the cubes
    budget: int  # maximum search nodes; 0 for the root choice alone
    input_kind: InputKind = "puzzle"

    @property
    def headline(self) -> str:
        return "agreement"

    @property
    def has_search(self) -> bool:
        return self.budget > 0 and self.input_kind != "state"

    def adapt_to_input_kind(self, input_kind: InputKind) -> Self:
        return replace(self, input_kind=input_kind)

    def run_batch(self, policy: Selector, inputs: pa.Table) -> Columns:
        trees = create_trees(policy, inputs[self.input_kind], self.input_kind)
        search_columns = run_searches(trees, policy, self.depth, self.budget) if self.has_search else {}
        return describe_root_choices(trees, with_expert=self.input_kind != "state") | search_columns

    def warm_up(self, policy: Selector) -> None:
        """Load every kernel with one query: propagation solves the puzzle, so `policy` sees only the formula."""
        warm_up_inputs: dict[InputKind, str] = {"puzzle": WARM_UP_PUZZLE, "formula": WARM_UP_FORMULA}
        for input_kind, text in warm_up_inputs.items():
            SelectorTask(0, 0, input_kind).run_batch(policy, pa.table({input_kind: [text]}))

    def estimate_effort(self, answers: pa.Table) -> NDArray[Any]:
        return np.asarray(answers["passes"]) + 1 if self.has_search else np.ones(len(answers))

    def compute_metrics(self, answers: pa.Table) -> dict[str, MetricTerms]:
        """Only rows that leave a decision count. A row that the selector refused is a miss without search costs."""
        columns = {
            field.name: answers[field.name].to_numpy() for field in answers.schema if pa.types.is_primitive(field.type)
        }
        is_open = columns["variables"] > 0
        is_answered = is_open & ~columns["refused"]
        targets_by_row = (
            [[label] for label in columns["label"]] if self.input_kind == "state" else answers["expert"].to_pylist()
        )
        metrics = {"no_decision": MetricTerms(~is_open)}
        for suffix, top_count in (("", 1), ("_top5", TOP_COUNT)):
            agreements = [
                not set(targets).isdisjoint(ranking[:top_count])
                for targets, ranking in zip(targets_by_row, answers["top"].to_pylist(), strict=True)
            ]
            chance_agreements = [
                compute_chance_agreement(len(targets), variable_count, top_count)
                for targets, variable_count in zip(targets_by_row, columns["variables"], strict=True)
            ]
            metrics[f"agreement{suffix}"] = MetricTerms(np.array(agreements), is_open)
            metrics[f"chance{suffix}"] = MetricTerms(np.array(chance_agreements), is_open)
        if self.has_search:
            metrics |= {name: MetricTerms(columns[name] * is_open, is_open) for name in SEARCH_OUTCOMES}
            metrics |= {name: MetricTerms(columns[name] * is_answered, is_answered) for name in SEARCH_COSTS}
        metrics["refused"] = MetricTerms(columns["refused"], is_open)
        metrics["cut"] = MetricTerms(columns["cut"], columns["passes"])
        if "flops" in columns:  # only a model reports them
            metrics["flops"] = MetricTerms(columns["flops"], columns["flops"] > 0)
        count_names = [name for name in ("variables", "input_tokens", "passes", "tokens", "seconds") if name in columns]
        return metrics | {name: MetricTerms(columns[name] * is_open, is_open) for name in count_names}

    def group_rows(self, answers: pa.Table) -> dict[str, dict[str, RowMask]]:
        indices = np.digitize(answers["characters"].to_numpy(), LENGTH_EDGES) - 1
        is_open = answers["variables"].to_numpy() > 0
        return {"lengths": {name: is_open & (indices == index) for index, name in enumerate(LENGTH_NAMES)}}


def compute_chance_agreement(target_count: int, variable_count: int, top_count: int) -> float:
    """Return the probability that `top_count` distinct random variables include one of `target_count` targets."""
    top_count = min(top_count, variable_count)
    return 1 - math.comb(max(variable_count - target_count, 0), top_count) / math.comb(variable_count, top_count)
