"""The zero-shot protocol from the command line: `select` on validation, then `eval` on a test split."""

import shutil

import pyarrow.parquet as pq


def test_only_the_winner_of_a_prior_selection_counts_as_selected(run_command, collect_runs, tmp_path):
    select_grid = "select --policy plugin:Lookahead --model 1 --model 3 --model 2"
    for split in ("test", "test_ood_confirm"):
        assert "never" in run_command(f"{select_grid} --split {split}", status=2).stderr
    shutil.copytree(tmp_path / "release", tmp_path / "no-test-splits", ignore=shutil.ignore_patterns("test*"))
    assert "Selected 3" in run_command(f"{select_grid} --data no-test-splits").stdout

    assert "NOT selected" in run_command("eval --split test --policy plugin:Lookahead --model 2").stdout
    runs = collect_runs("eval --split test")
    assert [run["policy"] for run in runs] == ["3", "oracle-1", "oracle-2", "oracle-3", "random"]
    assert [run["standing"] for run in runs[:2]] == [{"selected": True, "configurations_seen": 2}, None]

    split_path = "release/data/test_ood_confirm.parquet"
    (file_run,) = collect_runs(f"eval --data {split_path} --policy plugin:Lookahead --model 3 --limit 4")
    assert file_run["standing"]["selected"]

    run_command("select --policy plugin:Lookahead --model 2")  # after this configuration has seen the test split
    (late_run,) = collect_runs("eval --split test --policy plugin:Lookahead --model 2 --runs-dir new --limit 9")
    assert late_run["standing"]["selected"] is False
    (tmp_path / "3").write_text("1")
    assert "code or files have changed" in run_command("eval --split test --limit 4").stderr


def test_cheaper_configuration_wins_a_tie(collect_runs):
    runs = collect_runs("select --policy oracle-1 --policy oracle-3 --policy oracle-2 --empties 20")
    expected = [("oracle-3", 1), ("oracle-2", 1), ("oracle-1", 1)]
    assert [(run["policy"], run["overall"]["solved"]) for run in runs] == expected


def test_selection_across_tasks_is_rejected(run_command):
    assert "different tasks" in run_command("select --policy oracle-1 --policy oracle-2 --mode sets", status=2).stderr


def test_split_file_cannot_be_used_as_another_split(run_command, collect_runs):
    for command_line in ("select --policy oracle-1", "eval --split train --policy plugin:Lookahead"):
        result = run_command(f"{command_line} --data release/data/test.parquet", status=2)
        assert "its rows are of test" in result.stderr
    (run,) = collect_runs("eval --data release/data/validation.parquet --policy plugin:Lookahead")
    assert (run["split"], run["standing"]) == ("validation", None)


def test_winner_survives_a_moved_runs_directory_and_rejects_other_options(run_command, collect_runs, tmp_path):
    result = run_command("select --policy plugin:Lookahead --mode fill --mode search --limit 9")
    assert "[mode search]" in result.stdout.replace(", budget 256", "")
    (tmp_path / "runs").rename(tmp_path / "moved")
    assert collect_runs("eval --split test --limit 4 --runs-dir moved")[0]["standing"]["selected"]
    assert "runs as it was selected" in run_command("eval --split test --runs-dir moved --budget 4", status=2).stderr


def test_selection_on_a_file_does_not_count_for_that_file(run_command, collect_runs, tmp_path):
    puzzles = pq.read_table(tmp_path / "release/data/test.parquet")["puzzle"].to_pylist()
    (tmp_path / "puzzles.txt").write_text("\n".join(puzzles[:20]))
    run_command("select --data puzzles.txt --policy plugin:Lookahead --model 1 --model 3")
    (run,) = collect_runs("eval --data puzzles.txt --policy plugin:Lookahead --model 3")
    assert run["standing"] == {"selected": False, "configurations_seen": 2}
