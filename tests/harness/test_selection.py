"""`select` compares candidates on the same rows, and does not choose among training seeds."""

import csv
import json
import shutil
from statistics import fmean, stdev

import numpy as np
import pytest

from sdlm.harness import evaluate, report, select
from sdlm.harness.training import train_diffusion
from tests.releases import read_release_rows

SEEDS = (0, 1, 2)


@pytest.fixture(scope="module")
def trained(small_release, tmp_path_factory):
    """One recipe with three seeds, each with two checkpoints."""
    directory = tmp_path_factory.mktemp("trained")
    settings = {"width": 16, "loops": 2, "max_steps": 20, "checkpoint_every": 10, "validation_rows": 3}
    for seed in SEEDS:
        train_diffusion(data=small_release, output_dir=directory, seed=seed, **settings)
    return directory


def test_candidates_are_scored_on_the_rows_that_none_was_trained_on(trained, small_release, tmp_path):
    class_ids = [bytes.fromhex(row["solution_class_id"]) for row in read_release_rows(small_release, "validation")]
    for name, seen in {"a": class_ids[:10], "b": class_ids[5:30]}.items():
        checkpoint = shutil.copytree(next(trained.rglob("step-000020")), tmp_path / name)
        np.save(checkpoint / "trained_on.npy", np.frombuffer(b"".join(seen), np.uint8).reshape(-1, 32))
    selection = select(data=small_release, runs_dir=tmp_path / "runs", model=[tmp_path / "a", tmp_path / "b"], steps=1)
    first, second = (run.answers()["puzzle"].to_pylist() for run in selection.runs)
    assert first == second and len(first) == 192 - 30
    assert selection.winner.all_rows_scores is None and not list((tmp_path / "runs").glob("*/.seen_in_training"))


def test_each_training_seed_has_a_winner_and_their_mean_is_reported(sdlm, trained, small_release, tmp_path):
    options = ["--data", small_release, "--limit", 24]
    selected = json.loads(sdlm("select", *options, "--model", trained, "--empties", 1, "--steps", 1, "--json").stdout)
    assert sorted(run["training"]["seed"] for run in selected["winners"]) == list(SEEDS)

    runs = [run for run in evaluate("test", small_release, 200, tmp_path / "runs") if run.to_json()["standing"]]
    assert sorted(run.to_json()["training"]["seed"] for run in runs) == list(SEEDS)
    assert all(run.to_json()["standing"]["selected"] for run in runs)
    values = [run.scores["overall"]["solved"] for run in runs]
    summary = f"3 training seeds: solved {fmean(values):.1%} ± {100 * stdev(values):.1f}"
    assert summary in sdlm("eval", "--split", "test", "--data", small_release, "--limit", 200).stdout

    rows = csv.DictReader(report(*runs, output=tmp_path / "report.csv").read_text().splitlines())
    (row,) = (row for row in rows if (row["table"], row["column"]) == ("leaderboard", "solved"))
    assert float(row["value"]) == pytest.approx(fmean(values))
    assert "(3 seeds)" in row["policy"] and not any(f"seed{seed}" in row["policy"] for seed in SEEDS)


def test_mean_over_seeds_is_not_named_after_one_seed(trained, small_release, tmp_path):
    for checkpoint in trained.rglob("step-000020"):
        evaluate("validation", small_release, 6, tmp_path / "runs", model=checkpoint, steps=1)
    rows = csv.DictReader(report(tmp_path / "runs", output=tmp_path / "report.csv").read_text().splitlines())
    (name,) = {row["policy"] for row in rows if row["table"] == "leaderboard"}
    assert name.startswith("tiny-*/") and "step-000020" in name


def test_table_rows_have_no_absolute_path(trained, small_release, tmp_path):
    checkpoint = shutil.copytree(next(trained.rglob("step-000020")), tmp_path / "my-model")
    (run,) = evaluate("validation", small_release, 3, tmp_path / "runs", model=checkpoint, steps=1)
    assert run.name.startswith("my-model (")
