"""Scores a policy during training, with the tasks and metrics of `sdlm eval`."""

import numpy as np
import pyarrow as pa

from ..api.task import Task
from ..metrics.scores import GroupScores, Scores, compute_scores
from ..tasks.board import AnyBoardPolicy, BoardTask
from .history import Score, ValidationScores


def score_policy[Policy](task: Task[Policy], policy: Policy, table: pa.Table) -> Scores:
    """Return the scores of `policy` on `table`. Each process runs a shard of the rows, and all return the same."""
    from accelerate import PartialState  # the pairwise model is trained without it
    from accelerate.utils import gather_object

    state = PartialState()
    rows = table.take(np.arange(state.process_index, len(table), state.num_processes))
    answer_tables = [collect_answers(task, policy, rows)] if len(rows) else []
    return compute_scores(task, [pa.concat_tables(gather_object(answer_tables))])


def collect_answers[Policy](task: Task[Policy], policy: Policy, rows: pa.Table) -> pa.Table:
    return pa.table({name: rows[name] for name in rows.column_names} | task.run_batch(policy, rows))


def score_board_policy(policy: AnyBoardPolicy, table: pa.Table) -> ValidationScores:
    return extract_board_scores(score_policy(BoardTask(), policy, table))


def extract_board_scores(scores: Scores) -> ValidationScores:
    overall = {metric: extract_score(scores["overall"], metric) for metric in ("solved", "cell_accuracy")}
    return overall | {f"{name} solved": extract_score(group, "solved") for name, group in scores["buckets"].items()}


def extract_score(group_scores: GroupScores, metric: str) -> Score:
    return Score(group_scores[metric], group_scores["intervals"][metric], group_scores["n"])
