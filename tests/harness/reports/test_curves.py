import pytest

from sdlm.harness.reports.charts import create_charts
from sdlm.harness.reports.rankings import create_rankings


def list_cost_series(runs):
    """Return the points of each series, by x axis and legend label."""
    return {
        (chart.x_label, series.label): [(x, pytest.approx(y.value)) for x, y in series.points]
        for _, chart in create_charts(create_rankings(runs)[0], ["cost"])
        for series in chart.series
    }


def test_curve_follows_the_setting_that_changes_the_cost(create_run):
    runs = [
        create_run("net", steps + bonus, costs={"passes": steps}, steps=steps, strategy=strategy, state=strategy)
        for strategy, bonus in [("margin", 1), ("random", 0)]
        for steps in (8, 1, 2)
    ]
    assert list_cost_series(runs) == {
        ("passes per puzzle", "net [steps *, strategy margin]"): [(1, 0.2), (2, 0.3), (8, 0.9)],
        ("passes per puzzle", "net [steps *, strategy random]"): [(1, 0.1), (2, 0.2), (8, 0.8)],
    }


@pytest.mark.parametrize(
    ("cost_names", "axis"),
    [("flops passes seconds", "FLOPs"), ("passes tokens", "passes"), ("tokens seconds", "tokens"), ("seconds",) * 2],
)
def test_cost_is_the_first_that_the_runs_report(create_run, cost_names, axis):
    runs = [
        create_run("net", depth, costs=dict.fromkeys(cost_names.split(), depth), **{"option.depth": depth})
        for depth in (1, 3)
    ]
    assert list_cost_series(runs) == {(f"{axis} per puzzle", "net"): [(1, 0.1), (3, 0.3)]}


def test_different_models_are_separate_points(create_run):
    runs = [create_run(name, size, costs={"flops": size, "passes": 1}) for name, size in [("small", 1), ("large", 9)]]
    runs.append(create_run("uncounted", 5, costs={"passes": 4}))
    assert list_cost_series(runs) == {
        ("FLOPs per puzzle", "large"): [(9, 0.9)],
        ("FLOPs per puzzle", "small"): [(1, 0.1)],
    }


def test_different_selectors_form_no_curve(create_run):
    names = enumerate(["random", "lookahead"], 1)
    runs = [create_run("net", cost, costs={"passes": cost}, selector=name) for cost, name in names]
    assert list_cost_series(runs) == {}


def test_seeds_are_pooled_at_each_point(create_run, read_table):
    for seed, steps in [(0, 2), (0, 4), (1, 2), (1, 4)]:
        training = {"seed": seed, "recipe": "one"}
        create_run("net", steps + 2 * seed, costs={"passes": steps}, training=training, model=seed, steps=steps)
    assert [(row["policy"], row["passes"]["value"], row["solved"]["value"]) for row in read_table("cost")] == [
        ("net (2 seeds) [steps 2]", 2, pytest.approx(0.3)),
        ("net (2 seeds) [steps 4]", 4, pytest.approx(0.5)),
    ]


def test_samples_count_by_majority_vote_and_have_pass_at_k(create_run, read_table):
    runs = [create_run("net", 2, costs={"passes": 5}), create_run("net", 2, 6, 7, costs={"passes": 15})]
    assert list_cost_series(runs) == {("passes per puzzle", "net (several samples)"): [(5, 0.2), (15, 0.6)]}
    (row,) = read_table("samples")
    expected = {"pass@1": 0.5, "pass@2": (0.6 + 0.7 + 0.7) / 3, "pass@3": 0.7, "majority": 0.6}
    assert {name: row[name]["value"] for name in expected} == pytest.approx(expected)
