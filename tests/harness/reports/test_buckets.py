import json
import re

import pytest

from sdlm.harness import evaluate, open_run, report


def list_bold_rows(markdown):
    return re.findall(r"(?m)^\| (.*?) \|.*\*\*", markdown)


def test_first_table_has_each_buckets_score_and_interval(runs_dir, tmp_path):
    ranking = json.loads(report(runs_dir, output=tmp_path / "report.json").read_text())["rankings"][0]
    rows, best_run = (
        {row["policy"]: row for row in ranking["buckets"]},
        open_run(runs_dir / ranking["protocol"][0]["run"]),
    )
    assert next(iter(ranking["captions"])) == "buckets"
    assert "Out of distribution: r5_19." in ranking["captions"]["buckets"]
    assert list(best_run.scores["buckets"]) == ["original", "r0", "r1_4", "r5_19"]
    for bucket, scores in best_run.scores["buckets"].items():
        expected = {"value": scores["solved"], "interval": scores["intervals"]["solved"], "spread": None}
        assert rows[best_run.name][bucket] == expected


def test_seeds_have_a_mean_and_standard_deviation_in_each_bucket(create_run, write_report):
    for seed, solved_count in enumerate([2, 4, 6]):
        create_run(f"seed-{seed}.pt", solved_count, training={"seed": seed, "recipe": "one"}, probe=seed)
    assert r"| seed-\*.pt (3 seeds) |" + " 40.0% ± 20.0 |" * 4 in write_report(".md", "buckets").read_text()


def test_every_best_score_is_bold_unless_all_tie(create_run, write_report):
    create_run("first", 8), create_run("second", 8)
    assert list_bold_rows(write_report(".md", "buckets").read_text()) == []
    create_run("third", 3)
    assert list_bold_rows(write_report(".md", "buckets").read_text()) == ["first", "second"]
    assert write_report(".tex", "buckets").read_text().count(r"\textbf{80.0\%}") == 8


def test_search_and_samples_are_labeled_and_never_bold_against_one_trajectory(create_run, write_report, read_table):
    create_run("greedy", 3), create_run("weak", 1), create_run("sampled", 5, 7)
    create_run("energy", 10, policy="pairwise"), create_run("backtracking", 9, mode="search")
    methods = {
        "greedy": "one trajectory",
        "weak": "one trajectory",
        "sampled": "2 samples",
        "energy": "search",
        "backtracking": "search",
    }
    assert [(row["policy"], row["method"]) for row in read_table("buckets")] == list(methods.items())
    for key in ("leaderboard", "difficulty"):
        assert {row["policy"]: row["method"] for row in read_table(key)} == methods
    expected = ["search", "search against 2 samples", "2 samples against one trajectory", "one trajectory"]
    assert [row["methods"] for row in read_table("comparisons")] == expected
    markdown = write_report(".md", "buckets").read_text()
    assert list_bold_rows(markdown) == ["greedy", "energy"] and "best of each method is in bold" in markdown
    assert write_report(".tex", "buckets").read_text().count(r"\midrule") == 3


def test_constraints_column_is_blank_where_unknown(create_run, read_table):
    expected = {"a (looped, given the constraints; 1)": "yes", "b (transformer; 1)": "no", "renamed": None}
    for name in expected:
        create_run(name, 5, policy="diffusion")
    create_run("energy", 5, policy="pairwise"), create_run("own", 5, training={"given_constraints": True})
    assert {row["policy"]: row["constraints"] for row in read_table("buckets")} == expected | {
        "energy": "no",
        "own": "yes",
    }


@pytest.mark.parametrize(("architecture", "expected"), [("looped", "yes"), ("transformer", "no")])
def test_renamed_solver_states_whether_it_is_given_the_constraints(
    small_release, tmp_path, read_table, architecture, expected
):
    pytest.importorskip("accelerate")
    from tests.harness.training.short_runs import run_training

    checkpoint = run_training("diffusion", small_release, tmp_path, max_steps=1, architecture=architecture).checkpoint
    evaluate("validation", small_release, 3, tmp_path / "runs", model=checkpoint, steps=1, name="ours")
    assert [(row["policy"], row["constraints"]) for row in read_table("buckets")] == [("ours", expected)]


@pytest.mark.parametrize(("flops", "expected"), [(950, "950"), (999_600, "1M"), (3.04e12, "3.04T")])
def test_parameters_and_flops_are_shown_where_reported(create_run, write_report, flops, expected):
    create_run("counted", 5, costs={"flops": flops}, parameters=8544), create_run("uncounted", 4)
    header, _, counted, uncounted = write_report(".md", "buckets").read_text().splitlines()[-4:]
    assert header.endswith("| parameters | FLOPs |")
    assert counted.endswith(f"| 8.54k | {expected} |") and uncounted.endswith("] |  |  |")
