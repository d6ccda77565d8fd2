"""The ledger follows puzzles, under any file name, order, subset or symmetry."""

import shutil

import pyarrow.parquet as pq
import pytest

from sdlm.errors import InputError
from sdlm.harness import evaluate, select
from tests import reference
from tests.releases import read_release_rows

POLICY_SOURCE = """
from sdlm import sudoku

class Lookahead:
    def sets(self, grids):
        return sudoku.consistent_values(grids, 2)
"""
POLICY = {"policy": "ledger_policy:Lookahead", "mode": "search"}
BUDGETS = [1, 2, 64]


@pytest.fixture(autouse=True)
def project(small_release, tmp_path, monkeypatch):
    (tmp_path / "ledger_policy.py").write_text(POLICY_SOURCE)
    shutil.copytree(small_release, tmp_path / "release")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def export_puzzles(release, split, path, change=lambda puzzles: puzzles):
    path.write_text("\n".join(change([row["puzzle"] for row in read_release_rows(release, split)])))
    return path


def get_status(*arguments, **options):
    standing = evaluate(*arguments, **{"limit": 4} | options)[0].to_json()["standing"]
    return standing["selected"], standing["configurations_seen"]


COPIES = {
    "same": lambda puzzles: puzzles,
    "reversed": lambda puzzles: puzzles[::-1],
    "subset": lambda puzzles: puzzles[5:25],
    "symmetric": lambda puzzles: [
        reference.format_grid(reference.apply_random_symmetry(grid, 1)) for grid in reference.parse_grids(puzzles[:30])
    ],
}


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("target", [{"data": "release/data/test.parquet"}, {"split": "test"}], ids=["file", "release"])
def test_selection_on_a_copy_of_test_puzzles_is_no_selection(small_release, tmp_path, copy, target):
    select(data=export_puzzles(small_release, "test", tmp_path / "copy.txt", COPIES[copy]), **POLICY, budget=BUDGETS)
    assert get_status(**target, **POLICY, budget=64) == (False, 3)


@pytest.mark.parametrize("claimed_split", [None, "test"])
def test_configurations_that_saw_the_raw_file_are_counted(claimed_split):
    for budget in BUDGETS:
        evaluate(claimed_split, "release/raw/test.csv", limit=8, **POLICY, budget=budget)
    select(**POLICY, budget=64)
    assert get_status("test", **POLICY, budget=64) == (False, 3)


def test_test_puzzles_passed_as_validation_are_counted(small_release, tmp_path):
    evaluate("validation", export_puzzles(small_release, "test", tmp_path / "copy.txt"), **POLICY, budget=1)
    assert get_status("test", **POLICY, budget=2) == (False, 2)


def test_selection_on_other_held_out_puzzles_is_no_selection_for_a_release(small_release, tmp_path):
    select(data=export_puzzles(small_release, "test_ood_confirm", tmp_path / "copy.txt"), **POLICY, budget=BUDGETS)
    assert get_status("test", **POLICY, budget=64) == (False, 1)


def test_selection_on_a_copy_of_validation_puzzles_stands(small_release, tmp_path):
    copy = export_puzzles(small_release, "validation", tmp_path / "copy.txt", COPIES["symmetric"])
    select(data=copy, **POLICY, budget=BUDGETS)
    assert get_status("test") == (True, 1)


def test_winner_is_scored_on_a_release_without_a_manifest(tmp_path):
    (tmp_path / "public/data").mkdir(parents=True)
    for path in (tmp_path / "release/data").iterdir():
        pq.write_table(pq.read_table(path).select(range(13)), tmp_path / "public/data" / path.name)
    select(data="public", **POLICY, budget=BUDGETS)
    assert get_status("test", "public") == (True, 1)


def test_winner_is_scored_on_a_directory_of_shards(tmp_path):
    (tmp_path / "sharded").mkdir()
    for split in ("validation", "test"):
        shutil.copy(f"release/data/{split}.parquet", f"sharded/{split}-00000-of-00001.parquet")
    select(data="sharded", **POLICY, budget=BUDGETS)
    assert get_status("test", "sharded") == (True, 1)


def test_later_selection_replaces_a_trial_and_the_status_shows_its_rows(sdlm):
    trial, full = (select(limit=limit, **POLICY, budget=[4, 64]).winner for limit in (1, None))
    assert [run.settings["budget"] for run in (trial, full)] == [4, 64]
    output = sdlm("eval", "--split", "test", "--limit", 4).stdout
    assert output.count("selected on validation beforehand") == 1
    assert "selected on validation beforehand (192 rows, best of 2)" in output
    assert get_status("test", **POLICY, budget=4) == (False, 2)


def test_selection_that_does_not_apply_is_reported(small_release, tmp_path, capsys):
    select(**POLICY, limit=3)
    runs = evaluate(data=export_puzzles(small_release, "test", tmp_path / "copy.txt"), limit=4)
    assert len(runs) == 4 and "Name a winner" in capsys.readouterr().err


def test_grid_runs_on_validation_and_is_refused_on_a_test_split():
    assert [run.settings["budget"] for run in evaluate("validation", limit=4, **POLICY, budget=BUDGETS)] == BUDGETS
    with pytest.raises(InputError, match="allows no grid on test"):
        evaluate("test", **POLICY, budget=BUDGETS)
    assert get_status("test", **POLICY) == (False, 1)
