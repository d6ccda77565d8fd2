"""The task of a cell policy. One round queries every empty cell of a grid, for many puzzles at once."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.sudoku import CELLS, DigitSets, Grids, consistent_values
from sdlm.sudoku.grids import ALL_DIGITS
from sdlm.sudoku.text import format_grids, parse_grids

from ..api.options import TaskConfig
from ..api.policy import UNPARSABLE, Answers, CellPolicy
from ..api.task import Columns, MetricTerms, Task
from ..metrics.specs import SOLVED_IN_PREFIX
from .backtracking import SearchState
from .board import WARM_UP_PUZZLE, compute_board_metrics, compute_cost_metrics

DEFAULT_SEARCH_BUDGET = 256


@dataclass(frozen=True)
class CellTask(Task[CellPolicy]):
    name: ClassVar[str] = "cell"

    mode: str
    budget: int  # maximum rounds
    stage: int  # of the sets that the first round is scored against
    empties: int | None = None  # applied to the dataset before the task runs

    @classmethod
    def from_config(cls, config: TaskConfig, default_mode: str, default_stage: int) -> Self:
        mode = config.mode or default_mode
        if config.budget and mode != "search":
            raise InputError(f"--budget applies to --mode search, but the mode is {mode}. Remove it, or search.")
        budget = {"sets": 1, "fill": CELLS, "search": config.budget or DEFAULT_SEARCH_BUDGET}[mode]
        return cls(mode, budget, config.stage or default_stage, config.empties)

    @property
    def headline(self) -> str:
        return "exact_set" if self.mode == "sets" else "solved"

    def run_batch(self, policy: CellPolicy, inputs: pa.Table) -> Columns:
        return self.run_rounds(policy, parse_grids(inputs["puzzle"])[0])

    def run_rounds(self, policy: CellPolicy, puzzles: Grids) -> Columns:
        """Query `policy` until each of `puzzles` is solved, stuck or out of budget, and return the answer columns."""
        state, first_round = SearchState(puzzles), {}
        totals: dict[str, NDArray[Any]] = {}
        active_rows = np.arange(len(puzzles))
        for round_index in range(self.budget):
            grids = state.grids[active_rows]
            answers = validate_answers(policy.sets(grids.copy()), grids)
            if round_index == 0:
                first_round["sets"] = pa.FixedSizeListArray.from_arrays(answers.sets.ravel(), CELLS)
                first_round |= {"texts": pa.array(answers.texts, pa.list_(pa.string()))} if answers.texts else {}
            costs: dict[str, Any] = {"rounds": 1, "cells_asked": (grids == 0).sum(axis=1)}
            costs["unparsable"] = (answers.sets == UNPARSABLE).sum(axis=1)
            costs |= {"passes": answers.passes, "tokens": answers.tokens, "flops": answers.flops}
            for name, cost in costs.items():
                if cost is not None:
                    totals.setdefault(name, np.zeros(len(puzzles), float if name == "flops" else np.int64))[
                        active_rows
                    ] += cost
            if self.mode == "sets":
                return first_round | totals
            active_rows = state.apply_round(active_rows, answers.sets, may_branch=self.mode == "search")
            if not len(active_rows):
                break
        return first_round | totals | {"board": format_grids(state.grids), "branches": state.branch_counts}

    def warm_up(self, policy: CellPolicy) -> None:
        self.run_batch(policy, pa.table({"puzzle": [WARM_UP_PUZZLE]}))

    def estimate_effort(self, answers: pa.Table) -> NDArray[Any]:
        return np.asarray(answers["rounds"])

    def compute_metrics(self, answers: pa.Table) -> dict[str, MetricTerms]:
        metrics = {} if self.mode == "sets" else compute_board_metrics(answers)
        if self.mode == "search":
            is_solved, rounds = metrics["solved"].numerators, answers["rounds"].to_numpy()
            metrics["fill_solved"] = MetricTerms(is_solved & (answers["branches"].to_numpy() == 0))
            for power in range((self.budget - 1).bit_length()):
                metrics[f"{SOLVED_IN_PREFIX}{2**power}"] = MetricTerms(is_solved & (rounds <= 2**power))
        return metrics | compute_set_metrics(answers, self.stage) | compute_cost_metrics(answers)


def validate_answers(reply: Answers | DigitSets, grids: Grids) -> Answers:
    """Return `reply` as Answers, with out-of-range sets as UNPARSABLE and 0 for the filled cells of `grids`."""
    answers = reply if isinstance(reply, Answers) else Answers(reply)
    sets = np.asarray(answers.sets)
    if sets.shape != grids.shape or sets.dtype.kind not in "iu":
        raise InputError(f"The policy must return integer sets of shape {grids.shape}, not {sets.dtype} {sets.shape}.")
    sets = np.where((sets < 0) | (sets > ALL_DIGITS), np.uint16(UNPARSABLE), sets).astype(np.uint16, copy=False)
    return answers._replace(sets=sets * (grids == 0))


def compute_set_metrics(answers: pa.Table, stage: int) -> dict[str, MetricTerms]:
    """Return the metrics of the first round's sets against the exact sets of `stage`."""
    puzzles, solutions = (parse_grids(answers[name])[0] for name in ("puzzle", "solution"))
    predicted = answers["sets"].combine_chunks().flatten().to_numpy().reshape(-1, CELLS)
    expected, is_empty = consistent_values(puzzles, stage), puzzles == 0
    empty_counts, exact_counts = is_empty.sum(axis=1), (is_empty & (predicted == expected)).sum(axis=1)
    correct_digits, predicted_digits, expected_digits = (
        np.bitwise_count(sets).sum(axis=1) for sets in (predicted & expected, predicted & ALL_DIGITS, expected)
    )
    return {
        "parse_rate": MetricTerms((is_empty & (predicted != UNPARSABLE)).sum(axis=1), empty_counts),
        "exact_set": MetricTerms(exact_counts, empty_counts),
        "precision": MetricTerms(correct_digits, predicted_digits),
        "recall": MetricTerms(correct_digits, expected_digits),
        "contains_solution": MetricTerms((predicted >> solutions - 1 & 1).sum(axis=1), empty_counts),
        "all_exact": MetricTerms(exact_counts == empty_counts),
        "empties": MetricTerms(empty_counts),
        "unparsable": MetricTerms(answers["unparsable"].to_numpy(), answers["cells_asked"].to_numpy()),
    }
