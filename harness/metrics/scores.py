"""Aggregation of per-row metric terms into scores for each group of rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..api.task import MetricTerms, RowMask, Task
from .intervals import compute_mean_interval, compute_share_interval
from .specs import Unit, get_metric_spec

GROUP_COLUMNS = {"buckets": "bucket", "subranges": "subrange", "distributions": "distribution"}  # by grouping

type GroupScores = dict[str, Any]  # `n`, each metric's value, and `intervals`
type Scores = dict[str, Any]  # scores.json: `overall`, GroupScores by name for each grouping, and `outline`


def compute_scores(task: Task[Any], answer_batches: Iterable[pa.Table]) -> Scores:
    """Return the metrics of `task`, overall and for each group. Only one of `answer_batches` is held at a time."""
    label_batches, metric_batches, group_batches = [], [], []
    for answers in answer_batches:
        label_batches.append(answers.select([*GROUP_COLUMNS.values(), "rating"]))
        metric_batches.append(task.compute_metrics(answers))
        group_batches.append(task.group_rows(answers))
    labels = pa.concat_tables(label_batches)
    metrics = {name: concatenate_terms([batch.pop(name) for batch in metric_batches]) for name in [*metric_batches[0]]}

    scores: Scores = {"overall": score_group(metrics, np.ones(len(labels), np.bool_))}
    outline: dict[str, dict[str, list[str]]] = {}  # subranges by bucket by distribution, easiest first
    groups = labels.group_by(list(GROUP_COLUMNS.values())).aggregate([("rating", "min")])
    for group in groups.sort_by([("rating_min", "ascending"), ("subrange", "ascending")]).to_pylist():
        outline.setdefault(group["distribution"], {}).setdefault(group["bucket"], []).append(group["subrange"])
        for grouping, column in GROUP_COLUMNS.items():
            if (name := group[column]) not in scores.setdefault(grouping, {}):
                scores[grouping][name] = score_group(metrics, pc.equal(labels[column], name).to_numpy())
    for grouping, names in group_batches[0].items():
        masks = {name: np.concatenate([batch[grouping][name] for batch in group_batches]) for name in names}
        scores[grouping] = {name: score_group(metrics, mask) for name, mask in masks.items() if mask.any()}
    return scores | {"outline": outline}


def concatenate_terms(batches: list[MetricTerms]) -> MetricTerms:
    numerators, denominators = zip(*batches, strict=True)
    is_constant = np.ndim(denominators[0]) == 0
    return MetricTerms(np.concatenate(numerators), denominators[0] if is_constant else np.concatenate(denominators))


def score_group(metrics: dict[str, MetricTerms], mask: RowMask) -> GroupScores:
    """Return each metric over the rows in `mask`. One whose denominators are all zero is None."""
    values: GroupScores = {"n": int(mask.sum())}
    intervals = {}
    for name, terms in metrics.items():
        numerators, denominators = (np.broadcast_to(part, mask.shape)[mask].astype(np.float64) for part in terms)
        values[name] = float(numerators.sum() / denominators.sum()) if denominators.any() else None
        compute_interval = compute_share_interval if get_metric_spec(name).unit is Unit.SHARE else compute_mean_interval
        if denominators.any() and (interval := compute_interval(numerators, denominators)):
            intervals[name] = list(interval)
    return values | {"intervals": intervals}
