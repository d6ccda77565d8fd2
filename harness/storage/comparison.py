"""The paired comparison of two runs."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sdlm.errors import InputError
from sdlm.keywords import reject_unknown_keywords

from ..metrics.scores import GROUP_COLUMNS
from ..metrics.specs import get_metric_spec
from .runs import Run


class Comparison(NamedTuple):
    a: str
    b: str
    measure: str
    n: int  # rows that both runs have
    difference: float  # a's value minus b's
    a_better: int  # rows, by the metric's direction
    b_better: int
    p_value: float


@reject_unknown_keywords
def compare(a: Run, b: Run, measure: str | None = None, bucket: str | None = None) -> Comparison:
    """Compare `a` and `b` on their shared rows by the metric `measure` (default: the headline of `a`).

    `bucket` restricts the rows to a bucket or a subrange. The p-value is that of the exact two-sided sign test, which
    for `solved` with one sample is McNemar's test.
    """
    measure, tables = measure or a.headline, [select_bucket(a, bucket), select_bucket(b, bucket)]
    row_ids, *shared_indices = np.intersect1d(*(table.column(0).to_numpy() for table in tables), return_indices=True)
    if not len(row_ids):
        raise InputError(f"{a.path} and {b.path} have no puzzle in common, so they cannot be compared.")
    row_values, totals, is_defined = [], [], np.ones(len(row_ids), np.bool_)
    for run, table, indices in zip((a, b), tables, shared_indices, strict=True):
        metrics = run.task.compute_metrics(table.take(indices))
        if measure not in metrics:
            raise InputError(f"{run.path} has no metric {measure!r}. It has {', '.join(metrics)}.")
        numerators, denominators = np.broadcast_arrays(*metrics[measure])
        row_values.append(numerators / np.maximum(denominators, 1))
        totals.append(numerators.sum() / max(denominators.sum(), 1))
        is_defined &= denominators > 0
    advantages = row_values[0] - row_values[1]
    if not get_metric_spec(measure).higher_is_better:  # a row without a cost is not a cheap one
        advantages = -advantages[is_defined]
    wins, losses = int((advantages > 0).sum()), int((advantages < 0).sum())
    difference = float(totals[0] - totals[1])
    return Comparison(a.name, b.name, measure, len(row_ids), difference, wins, losses, run_sign_test(wins, losses))


def select_bucket(run: Run, bucket: str | None) -> pa.Table:
    """Return the answers of `run` in the bucket or subrange `bucket`, or all of them for None."""
    if bucket is None:
        return run.answers()
    columns = {name: GROUP_COLUMNS[grouping] for grouping in ("subranges", "buckets") for name in run.scores[grouping]}
    if bucket not in columns:
        raise InputError(f"{run.path} has no bucket or subrange {bucket!r}. It has {', '.join(sorted(columns))}.")
    return run.answers().filter(pc.field(columns[bucket]) == bucket)


def run_sign_test(wins: int, losses: int) -> float:
    """Return the exact two-sided p-value of `wins` and `losses` under equal odds."""
    trials = wins + losses
    log_scale = math.lgamma(trials + 1) - trials * math.log(2)
    tail = (
        math.exp(log_scale - math.lgamma(k + 1) - math.lgamma(trials - k + 1)) for k in range(min(wins, losses) + 1)
    )
    return min(1.0, 2 * math.fsum(tail))
