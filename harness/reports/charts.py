"""The figures of a ranking, as values. Each has the key of the table that lists its values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..metrics.specs import METRICS
from .buckets import list_buckets
from .curves import create_cost_curves, estimate_final_accuracy, get_budget_curve, get_cost, get_pass_curve
from .methods import Method
from .rankings import Estimate, Ranking, RankingEntry, group_by_key
from .tables import list_subranges

# Okabe and Ito's palette, which color-blind readers can tell apart. Series beyond its length are not drawn.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")


class Series(NamedTuple):
    label: str
    points: list[tuple[float, Estimate]]  # by ascending x coordinate
    is_search: bool
    rank: int  # the index in the ranking of its best entry


class Chart(NamedTuple):
    x_label: str
    y_label: str
    series: list[Series]  # best first
    # The name and distribution at x = 0, 1, 2 and so on. Without them the x axis is logarithmic.
    categories: Sequence[tuple[str, str]] = ()

    def list_drawn_series(self) -> list[tuple[Series, str]]:
        """Return the best series, each with its color, which is its rank's in every chart if the palette suffices."""
        if all(series.rank < len(COLORS) for series in self.series):
            return [(series, COLORS[series.rank]) for series in self.series]
        return list(zip(self.series, COLORS, strict=False))

    @property
    def legend_note(self) -> str:
        return f"The best {len(COLORS)} of {len(self.series)} are drawn." if len(self.series) > len(COLORS) else ""


def create_charts(ranking: Ranking, keys: Sequence[str] = ()) -> list[tuple[str, Chart]]:
    """Return the non-empty charts for `keys`. The default omits `buckets`, which `difficulty` shows in more detail."""
    keys = keys or [key for key in CHART_FACTORIES if key != "buckets"]
    charts = [(key, chart) for key in keys if key in CHART_FACTORIES for chart in CHART_FACTORIES[key](ranking)]
    return [(key, chart) for key, chart in charts if chart.series]


def create_series(
    ranking: Ranking, name: str, entries: list[RankingEntry], points: list[tuple[float, Estimate]]
) -> Series:
    """Return a series whose label states the method of `entries`, unless they all follow one trajectory."""
    methods = {entry.method_label for entry in entries}
    highest_method = max(entry.method for entry in entries)
    if highest_method is not Method.ONE_TRAJECTORY:
        mixed_label = "includes search" if highest_method is Method.SEARCH else "several samples"
        name += f" ({methods.pop() if len(methods) == 1 else mixed_label})"
    return Series(name, points, highest_method is Method.SEARCH, min(map(ranking.entries.index, entries)))


def create_category_chart(ranking: Ranking, grouping: str, categories: list[tuple[str, str]]) -> Chart:
    headline, series = ranking.best_run.headline, []
    for entry in ranking.entries:
        estimates = (entry.estimate_metric(headline, grouping, name) for name, _ in categories)
        series.append(create_series(ranking, entry.name, [entry], [(x, y) for x, y in enumerate(estimates) if y]))
    return Chart(grouping.removesuffix("s"), METRICS[headline].label, series, categories)


def create_bucket_charts(ranking: Ranking) -> Iterator[Chart]:
    yield create_category_chart(ranking, "buckets", list_buckets(ranking.best_run))


def create_difficulty_charts(ranking: Ranking) -> Iterator[Chart]:
    if len(subranges := list_subranges(ranking.best_run)) > 1:
        yield create_category_chart(ranking, "subranges", subranges)


def create_cost_charts(ranking: Ranking) -> Iterator[Chart]:
    """Yield a chart for each cost metric, since curves of different metrics cannot share an axis."""
    for curves in group_by_key(create_cost_curves(ranking), lambda curve: curve.cost_metric):
        cost_metric, series = curves[0].cost_metric, []
        for curve in curves:
            points = [(get_cost(e, cost_metric), y) for e in curve.entries if (y := estimate_final_accuracy(e))]
            series.append(create_series(ranking, curve.name, curve.entries, points))
        has_votes = any(y.metric == "majority_solved" for each in series for _, y in each.points)
        x_label = f"{'seconds' if cost_metric == 'seconds' else METRICS[cost_metric].label} per puzzle"
        y_label = METRICS[ranking.best_run.headline].label + (" (samples by majority vote)" if has_votes else "")
        yield Chart(x_label, y_label, series)


def list_curve_series(ranking: Ranking, get_curve: Callable[[RankingEntry], dict[int, Estimate]]) -> list[Series]:
    curves = [(entry, get_curve(entry)) for entry in ranking.entries]
    return [create_series(ranking, entry.name, [entry], sorted(curve.items())) for entry, curve in curves if curve]


CHART_FACTORIES: dict[str, Callable[[Ranking], Iterable[Chart]]] = {
    "buckets": create_bucket_charts,
    "difficulty": create_difficulty_charts,
    "cost": create_cost_charts,
    "samples": lambda ranking: [Chart("k", "pass@k", list_curve_series(ranking, get_pass_curve))],
    "budget": lambda ranking: [Chart("rounds", "solved", list_curve_series(ranking, get_budget_curve))],
}
