"""A version 1 ledger is completed from the runs that were stored with it."""

from pathlib import Path

from sdlm.harness import evaluate
from tests.stored.fixture_files import ARGUMENTS


def list_statuses(runs):
    return [status for run in runs if (status := run.to_json()["standing"])]


def test_selection_of_an_unchanged_user_policy_stands():
    assert list_statuses(evaluate("test", runs_dir="runs/user")) == [{"selected": True, "configurations_seen": 7}]
    confirmation = evaluate("test_ood_confirm", runs_dir="runs/user")
    assert list_statuses(confirmation) == [{"selected": True, "configurations_seen": 1}]


def test_selection_of_a_user_policy_that_changed_outside_its_source_file_does_not_stand(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr("naked_singles.consistent_values", lambda grids, stage: grids.astype("uint16"))
    assert list_statuses(evaluate("test", runs_dir="runs/user")) == []
    assert "have changed since" in capsys.readouterr().err


def test_configurations_that_saw_a_split_are_counted_for_a_copy_of_its_puzzles():
    (run,) = evaluate(
        data="release/raw/test.csv", runs_dir="runs/looped", **ARGUMENTS["evaluate"]["looped"] | {"steps": 5}
    )
    assert list_statuses([run]) == [{"selected": False, "configurations_seen": 8}]
