import json
import os
import shutil
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import sdlm as sdlm_package
from sdlm.errors import InputError
from sdlm.harness import compare, evaluate, open_run
from tests.releases import read_release_rows, write_csv


@pytest.fixture
def run_evaluate(small_release, tmp_path):
    """`evaluate`, by default on the test split of the small release."""
    return partial(evaluate, split="test", data=small_release, runs_dir=tmp_path / "runs")


def get_row_counts(run, grouping):
    return {name: metrics["n"] for name, metrics in run.scores[grouping].items()}


def test_reference_policies_are_scored_by_default(sdlm, small_release):
    output = json.loads(sdlm("eval", "--split", "test", "--data", small_release, "--json").stdout)
    runs = {run["policy"]: run for run in output["runs"]}
    assert list(runs) == ["oracle-1", "oracle-2", "oracle-3", "random"]
    hardest = [runs[name]["buckets"]["r5_19"] for name in ("random", "oracle-1", "oracle-2", "oracle-3")]
    assert 0 == hardest[0]["solved"] < hardest[1]["solved"] < hardest[2]["solved"] < hardest[3]["solved"] < 1
    assert (hardest[3]["n"], hardest[3]["exact_set"]) == (100, 1)
    assert runs["oracle-1"]["buckets"]["original"]["fill_solved"] == 1
    assert runs["random"]["overall"]["cell_accuracy"] == pytest.approx(1 / 9, abs=0.01)
    assert {name: metrics["n"] for name, metrics in runs["random"]["distributions"].items()} == {"in": 300, "out": 100}
    assert (output["comparisons"][0]["a"], output["comparisons"][0]["b"]) == ("oracle-3", "oracle-2")


def test_limit_is_stratified_and_smaller_samples_are_subsets(run_evaluate):
    (small,), (large,) = (run_evaluate(policy="random", limit=limit) for limit in (16, 50))
    assert get_row_counts(small, "buckets") == dict.fromkeys(["original", "r0", "r1_4", "r5_19"], 4)
    assert list(get_row_counts(small, "subranges").values()) == [4, 4, *[1] * 8]
    assert set(small.answers()["puzzle"].to_pylist()) < set(large.answers()["puzzle"].to_pylist())


def test_revealed_puzzles_are_never_out_of_distribution(run_evaluate):
    (revealed,) = run_evaluate(policy="oracle-1", mode="sets", empties=20)
    assert get_row_counts(revealed, "distributions") == {"revealed": 400}
    for row in revealed.answers().to_pylist():
        assert row["puzzle"].count("0") == 20
        assert all(clue in ("0", digit) for clue, digit in zip(row["puzzle"], row["solution"], strict=True))


def test_finished_run_is_reused_and_can_be_rescored(run_evaluate):
    (first,), (repeated,), (other,) = (run_evaluate(policy="oracle-2", budget=budget) for budget in (20, 20, 21))
    assert (first.path, first.scores) == (repeated.path, repeated.scores) and repeated == open_run(first.path)
    assert other.path != first.path
    assert first.rescore() == first.scores


def test_runs_are_compared_on_the_puzzles_that_they_share(run_evaluate):
    (strong,), (weak,) = run_evaluate(policy="oracle-3"), run_evaluate(policy="random", limit=40)
    comparison = compare(strong, weak)
    assert (comparison.n, comparison.b_better, comparison.difference) == (40, 0, comparison.a_better / 40)
    assert comparison.p_value == pytest.approx(2 * 0.5**comparison.a_better)
    with pytest.raises(InputError, match="no puzzle in common"):
        compare(strong, run_evaluate(split="validation", policy="random")[0])


def test_puzzle_file_is_rated_and_its_unusable_rows_are_counted(run_evaluate, small_release, tmp_path):
    rows = [{"puzzle": row["puzzle"]} for row in read_release_rows(small_release, "test")]
    write_csv(tmp_path / "puzzles.csv", [*rows, {"puzzle": "0" * 81}, {"puzzle": "not a puzzle"}])
    (run,) = run_evaluate(split=None, data=tmp_path / "puzzles.csv", policy="random")
    assert get_row_counts(run, "buckets") == dict.fromkeys(["original", "r0", "r1_4", "r5_19"], 100)
    assert run.record.exclusions == {"puzzle_format": 1, "several_solutions": 1}


def test_modified_split_is_rejected(run_evaluate, small_release, tmp_path):
    path = shutil.copytree(small_release, tmp_path / "changed") / "data/test.parquet"
    pq.write_table(pq.read_table(path)[1:], path)
    with pytest.raises(InputError, match="sdlm verify"):
        run_evaluate(data=tmp_path / "changed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "dev"}, "no split 'dev'"),
        ({"split": None}, "Say which split"),
        ({"data": "missing"}, "Run `sdlm build`"),
        ({"policy": "oracle-4"}, "no policy 'oracle-4'"),
        ({"policy": "random", "latent_steps": 2}, "--latent-steps does not apply"),
        ({"mode": "fill", "budget": 9}, "--budget applies to --mode search"),
        ({"stage": 4}, "--stage must be an integer from 1 to 3"),
        ({"limit": 0}, "--limit must be at least 1"),
    ],
)
def test_invalid_options_are_rejected_before_any_run_is_stored(run_evaluate, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_evaluate(**options)
    assert not (tmp_path / "runs").exists()


def test_split_column_filters_rows_and_ratings_on_another_scale_are_ignored(run_evaluate, small_release, tmp_path):
    rows = [
        {"puzzle": row["puzzle"], "split": split, "rating": 7.2}
        for split in ("test", "train")
        for row in read_release_rows(small_release, split)
    ]
    write_csv(tmp_path / "both.csv", rows)
    (run,) = run_evaluate(data=tmp_path / "both.csv", policy="random")
    assert get_row_counts(run, "buckets") == dict.fromkeys(["original", "r0", "r1_4", "r5_19"], 100)
    assert run.record.exclusions == {"other_split": 1536}


def test_repeated_option_scores_every_value(sdlm, small_release):
    options = "--split test --limit 8 --policy oracle-1 --policy oracle-2 --budget 1 --budget 2 --json"
    runs = json.loads(sdlm("eval", "--data", small_release, *options.split()).stdout)["runs"]
    assert sorted((run["policy"], run["settings"]["budget"]) for run in runs) == [
        (policy, budget) for policy in ("oracle-1", "oracle-2") for budget in (1, 2)
    ]


def test_false_ratings_in_a_minority_of_a_file_are_detected(run_evaluate, small_release, tmp_path):
    rows = [
        {"puzzle": row["puzzle"], "rating": min(row["rating"], 4)} for row in read_release_rows(small_release, "test")
    ]
    write_csv(tmp_path / "puzzles.csv", rows)
    (run,) = run_evaluate(split=None, data=tmp_path / "puzzles.csv", policy="random")
    assert get_row_counts(run, "distributions")["out"] == 100


def test_kernel_loading_is_not_timed(sdlm, small_release, tmp_path):
    """The clock is replaced by a count of the loaded kernels, so `seconds` is 0 unless one is loaded while timing."""
    (tmp_path / "sitecustomize.py").write_text(
        "import gc, sys, time\n"
        "def count_kernels():\n"
        "    if 'sdlm.harness' not in sys._getframe(1).f_globals['__name__']:\n"
        "        return time.monotonic()\n"
        "    kernels = [value for value in gc.get_objects() if type(value).__name__ == 'CPUDispatcher']\n"
        "    return sum(len(kernel.overloads) for kernel in kernels)\n"
        "time.perf_counter = count_kernels\n"
    )
    environment = {"PYTHONPATH": os.pathsep.join([str(Path(sdlm_package.__file__).parent.parent), str(tmp_path)])}
    result = sdlm("eval", "--split", "test", "--data", small_release, "--limit", 8, "--json", env=environment)
    assert [run["overall"]["seconds"] for run in json.loads(result.stdout)["runs"]] == [0] * 4
