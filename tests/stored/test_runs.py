import csv
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from sdlm.harness import evaluate, open_run, report, score
from tests.stored.fixture_files import ARGUMENTS, FIXTURE_DIRECTORY, find_test_run, read_answers, read_json

FINISHED_RUNS = sorted(
    path.parent.relative_to(FIXTURE_DIRECTORY).as_posix() for path in FIXTURE_DIRECTORY.glob("runs/*/*/scores.json")
)
# By runs directory: a substring of the policy's name in a report.
POLICY_LABELS = {
    "adapter": "adapter",
    "cell": "cell",
    "looped": "looped",
    "predictions": "predicted",
    "reference": "oracle-2",
    "selector": "selector",
    "transformer": "transformer",
    "user": "naked_singles",
}
ANSWER_COLUMNS = ("puzzle", "board", "sets", "texts", "rounds", "top", "nodes")


def flatten_scores(scores, path=()):
    """Return each scalar of nested dicts and lists, by its path of keys and indices."""
    if not isinstance(scores, dict | list | tuple):
        return {path: scores}
    items = scores.items() if isinstance(scores, dict) else enumerate(scores)
    return {leaf: value for key, child in items for leaf, value in flatten_scores(child, (*path, key)).items()}


def assert_stored_scores(scores, run_directory):
    """`scores` may have more metrics than the stored run has."""
    expected = flatten_scores(read_json(FIXTURE_DIRECTORY / run_directory / "scores.json"))
    actual = flatten_scores(scores)
    assert {path: actual[path] for path in expected} == pytest.approx(expected)


def assert_stored_answers(run, expected_path):
    columns = [column for column in ANSWER_COLUMNS if column in pq.read_schema(expected_path).names]
    assert len(columns) > 1
    assert read_answers(run.path / "answers.parquet", columns) == read_answers(expected_path, columns)


def assert_finished_runs_intact():
    for run_directory in FINISHED_RUNS:
        run = open_run(run_directory)
        assert_stored_scores(run.scores, run_directory)
        assert_stored_answers(run, FIXTURE_DIRECTORY / run_directory / "answers.parquet")


def test_every_finished_run_is_present():
    assert len(FINISHED_RUNS) == 14
    assert {Path(run_directory).parent.name for run_directory in FINISHED_RUNS} == POLICY_LABELS.keys()


@pytest.mark.parametrize("run_directory", FINISHED_RUNS)
def test_finished_run_opens_and_rescores_to_its_stored_scores(run_directory):
    run = open_run(run_directory)
    assert_stored_scores(run.scores, run_directory)
    assert_stored_scores(run.rescore(), run_directory)


@pytest.mark.parametrize("run_directory", FINISHED_RUNS)
def test_report_has_the_stored_headline_score_and_interval(run_directory):
    headline = read_json(Path(run_directory, "run.json"))["headline"]
    overall = read_json(Path(run_directory, "scores.json"))["overall"]
    label = POLICY_LABELS[Path(run_directory).parent.name]

    rows = csv.DictReader(report(run_directory, output="report.csv").read_text("utf-8").splitlines())
    reported = [
        [float(row[column]) for column in ("value", "low", "high")]
        for row in rows
        if label in row["policy"] and row["low"]
    ]
    assert pytest.approx([overall[headline], *overall["intervals"][headline]]) in reported


@pytest.mark.parametrize("extension", ["html", "md", "json"])
def test_report_of_all_runs_names_every_policy(extension):
    text = report(*Path("runs").iterdir(), output=f"report.{extension}").read_text("utf-8").replace("\\_", "_")
    assert [label for label in POLICY_LABELS.values() if label not in text] == []


@pytest.mark.parametrize("policy_name", ARGUMENTS["evaluate"])
def test_new_evaluation_gives_the_stored_answers(policy_name):
    """The runs directory is empty, so each checkpoint is loaded and run."""
    (run,) = evaluate("test", runs_dir="new-runs", **ARGUMENTS["evaluate"][policy_name])
    assert_stored_answers(run, find_test_run(policy_name) / "answers.parquet")


@pytest.mark.parametrize("policy_name", ARGUMENTS["evaluate"])
def test_repeated_evaluation_keeps_finished_runs(policy_name):
    (run,) = evaluate("test", runs_dir=f"runs/{policy_name}", **ARGUMENTS["evaluate"][policy_name])
    assert_stored_answers(run, find_test_run(policy_name) / "answers.parquet")
    assert_finished_runs_intact()


def test_repeated_scoring_of_predictions_keeps_finished_runs():
    run = score("predictions.csv", "test", name="predicted", runs_dir="runs/predictions")
    assert run.scores["overall"]["solved"] == 5 / 8
    assert_stored_answers(run, find_test_run("predictions") / "answers.parquet")
    assert_finished_runs_intact()


@pytest.mark.parametrize("policy_name", ARGUMENTS["unfinished"])
def test_unfinished_run_completes_with_the_unsharded_answers(policy_name):
    (stored_directory,) = Path("unfinished", policy_name).iterdir()
    with pytest.raises(ValueError, match="unfinished"):
        open_run(stored_directory)

    (run,) = evaluate(runs_dir=stored_directory.parent, **ARGUMENTS["unfinished"][policy_name])
    assert_stored_answers(open_run(run.path), f"expected/{policy_name}.parquet")
