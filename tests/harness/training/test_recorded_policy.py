"""What `record_training` gives a user's policy in `evaluate` and in reports."""

import json

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from sdlm.harness import evaluate, report
from sdlm.harness.training import record_training

POLICY_SOURCE = """
from sdlm import sudoku

class RatingLimit:
    def __init__(self, path):
        self.max_rating = int((path / "weights" if path.is_dir() else path).read_text())
    def boards(self, puzzles):
        return sudoku.solve(puzzles) * (sudoku.rate(puzzles) <= self.max_rating)[:, None]
"""


@pytest.fixture
def evaluate_checkpoint(small_release, tmp_path, monkeypatch):
    """Return a function that records a checkpoint, which solves puzzles up to `max_rating`, and scores it on `test`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rating_limit.py").write_text(POLICY_SOURCE)

    def run_evaluation(weights_path, max_rating, data, seed=0, recipe="limit"):
        (tmp_path / weights_path).parent.mkdir(exist_ok=True)
        (tmp_path / weights_path).write_text(str(max_rating))
        checkpoint = weights_path.removesuffix("/weights")
        record_training(checkpoint, data, seed=seed, recipe=recipe)
        return evaluate("test", small_release, policy="rating_limit.py:RatingLimit", model=checkpoint)[0]

    return run_evaluation


def read_ranking():
    (ranking,) = json.loads(report(output="report.json").read_text())["rankings"]
    return ranking


@pytest.mark.parametrize("weights_path", ["model.pt", "model/weights"])
def test_seen_rows_are_left_out_and_labels_follow_the_training_ratings(
    evaluate_checkpoint, small_release, weights_path
):
    test_rows = pq.read_table(small_release / "data/test.parquet")
    pq.write_table(test_rows.filter(pc.field("rating") == 0)[:10], "leaked.parquet")
    run = evaluate_checkpoint(weights_path, 0, "leaked.parquet")
    assert run.record.exclusions == {"seen_in_training": 10}
    assert list(run.scores["outline"]["out"]) == ["r1_4", "r5_19"]

    ranking = read_ranking()
    (row,), (all_rows_row,) = ranking["buckets"], ranking["all_rows"]
    solved_count = round(390 * row["overall"]["value"])
    assert row["with seen rows†"] == all_rows_row["overall†"]
    assert row["with seen rows†"]["value"] == (solved_count + 10) / 400
    assert "seen in training: 10." in ranking["captions"]["buckets"]
    assert all("contaminated" in ranking["captions"][key] for key in ("buckets", "all_rows"))

    record = json.loads((run.path / "run.json").read_text())  # as if other code had scored it
    (run.path / "run.json").write_text(json.dumps(record | {"versions": {"code": "other"}}))
    (run.path / "scores_all_rows.json").write_text(json.dumps(run.scores))
    assert read_ranking()["all_rows"] == [all_rows_row]


def test_seeds_of_one_recipe_are_pooled(evaluate_checkpoint, small_release):
    runs = [evaluate_checkpoint(f"seed-{seed}.pt", 2 * seed, small_release, seed) for seed in range(3)]
    evaluate_checkpoint("other.pt", 19, small_release, seed=3, recipe="other")
    other, pooled = read_ranking()["buckets"]
    assert (other["policy"], pooled["policy"]) == ("other.pt", "seed-*.pt (3 seeds)")
    expected = sum(run.scores["buckets"]["r1_4"]["solved"] for run in runs) / 3
    assert pooled["r1_4"]["value"] == pytest.approx(expected) and pooled["r1_4"]["spread"] > 0
