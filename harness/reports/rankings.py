"""Which runs belong together: in one ranking, and in one row of it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Any, NamedTuple, Self

import msgspec

from ..api.spec import RUNTIME_SETTINGS, hash_json
from ..api.task import Settings
from ..metrics.specs import METRICS
from ..storage.runs import Run
from .methods import Method, describe_method, get_method
from .names import DERIVED_SETTINGS, WEIGHT_SETTINGS, disambiguate_names, merge_names


class Estimate(NamedTuple):
    metric: str
    value: float
    interval: tuple[float, float] | None = None  # of one run
    spread: float | None = None  # the standard deviation over training seeds


@dataclass(frozen=True)
class RankingEntry:
    """One run, or several that differ only in their training seed."""

    name: str
    runs: list[Run]  # best first

    @property
    def median_run(self) -> Run:
        return self.runs[len(self.runs) // 2]

    @property
    def method(self) -> Method:
        """The strongest method of any run. The winners of one selection can differ in it."""
        return max(map(get_method, self.runs))

    @property
    def method_label(self) -> str:
        return " or ".join(sorted(set(map(describe_method, self.runs))))

    @property
    def is_reference(self) -> bool:
        return self.median_run.record.is_reference

    @property
    def shared_settings(self) -> Settings:
        """The settings that are equal in all runs. The winners of one selection can differ in any."""
        return intersect_dicts([run.settings for run in self.runs])

    def create_representative_run(self) -> Run:
        """Return the median run with the entry's name, and only the settings and training that all runs share."""
        training = intersect_dicts([run.record.training for run in self.runs])
        changes = {"name": self.name, "settings": self.shared_settings, "training": training}
        return replace(self.median_run, record=msgspec.structs.replace(self.median_run.record, **changes))

    def include_seen_rows(self) -> Self | None:
        """Return this entry with the scores that include the rows seen in training, or None if a run lacks them."""
        runs = [replace(run, scores=run.all_rows_scores) for run in self.runs if run.all_rows_scores]
        return replace(self, runs=runs) if len(runs) == len(self.runs) else None

    def estimate_metric(self, metric: str, grouping: str | None = None, group: str = "") -> Estimate | None:
        """Return `metric` overall, or for `group` of `grouping`. It is None unless every run has a value."""
        groups = [run.scores[grouping].get(group, {}) if grouping else run.scores["overall"] for run in self.runs]
        values = [scores.get(metric) for scores in groups]
        if None in values:
            return None
        if len(values) > 1:
            return Estimate(metric, fmean(values), spread=stdev(values))
        interval = groups[0]["intervals"].get(metric)
        return Estimate(metric, values[0], interval and (interval[0], interval[1]))


@dataclass(frozen=True)
class Ranking:
    """Entries with the same headline metric on exactly the same rows."""

    entries: list[RankingEntry]  # best first

    @property
    def best_run(self) -> Run:
        return self.entries[0].median_run

    @property
    def title(self) -> str:
        record, (headline, empties, stage) = self.best_run.record, self.best_run.comparison_key
        revealed = f", revealed to {empties} empty cells" if empties else ""
        metric = METRICS[headline].label.capitalize() + (f" at stage {stage}" if stage else "")
        return f"{metric} on {record.split} (n = {record.dataset.row_count:,}{revealed})"

    @property
    def rows_id(self) -> str:
        return self.best_run.record.dataset.rows_sha256[:12]


def create_rankings(runs: Iterable[Run]) -> list[Ranking]:
    """Return a ranking for each set of comparable `runs`, the largest first."""
    groups = group_by_key(runs, lambda run: (run.record.dataset, run.comparison_key))
    rankings = [Ranking(rank_runs(group)) for group in groups]
    return sorted(rankings, key=lambda ranking: (-len(ranking.entries), ranking.title, ranking.rows_id))


def rank_runs(runs: list[Run]) -> list[RankingEntry]:
    entries = []
    for seeds in pool_seeds(runs):
        name = merge_names([run.name for run in seeds]) + (f" ({len(seeds)} seeds)" if len(seeds) > 1 else "")
        entries.append(RankingEntry(name, sorted(seeds, key=get_headline_value, reverse=True)))
    entries.sort(key=lambda entry: (-fmean(map(get_headline_value, entry.runs)), entry.name))
    named_runs = disambiguate_names([entry.create_representative_run() for entry in entries], label_search=False)
    return [replace(entry, name=run.name) for entry, run in zip(entries, named_runs, strict=True)]


def group_by_key[T](items: Iterable[T], get_key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return list(groups.values())


def intersect_dicts(dicts: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in dicts[0].items() if all(other.get(key) == value for other in dicts)}


def pool_seeds(runs: list[Run]) -> Iterator[list[Run]]:
    """Yield the runs of each row. Checkpoints that share a training seed are not independent, and are not pooled."""
    for group in group_by_key(runs, get_seed_group_key):
        # One checkpoint that was scored twice, as on two backends, is not two seeds.
        distinct_runs = [copies[0] for copies in group_by_key(group, lambda run: run.record.key)]
        seed_count = len({run.record.training.get("seed") for run in distinct_runs})
        if seed_count == len(distinct_runs) or is_one_of_several_winners(group[0]):
            yield distinct_runs
        else:
            yield from ([run] for run in distinct_runs)


def is_one_of_several_winners(run: Run) -> bool:
    return bool(run.record.selection and run.record.selection.winner_count > 1)


def get_seed_group_key(run: Run) -> Hashable:
    """Return a key that is equal for the winners of one selection, and for runs that differ only in training seed."""
    training = run.record.training
    if is_one_of_several_winners(run):
        return run.record.selection, hash_json({name: run.settings.get(name) for name in RUNTIME_SETTINGS})
    if "seed" not in training or "recipe" not in training:
        return run.path
    settings = {name: value for name, value in run.settings.items() if name not in WEIGHT_SETTINGS + DERIVED_SETTINGS}
    return hash_json([training["recipe"], training.get("step"), settings])


def get_headline_value(run: Run) -> float:
    return float(run.scores["overall"][run.headline] or 0)
