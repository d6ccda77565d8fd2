"""A user's policy is loaded as `module:factory` or by entry point."""

import shutil
from pathlib import Path

EXAMPLES_DIRECTORY = Path(__file__).parents[4] / "docs/examples"


def test_hidden_singles_example_beats_the_stage_1_oracle(collect_runs, tmp_path):
    shutil.copy(EXAMPLES_DIRECTORY / "hidden_singles.py", tmp_path)
    (example,) = collect_runs("eval --split validation --policy hidden_singles:make")
    (oracle,) = collect_runs("eval --split validation --policy oracle-1 --mode fill")
    assert example["buckets"]["r0"]["solved"] > oracle["buckets"]["r0"]["solved"] + 0.3


def test_board_policy_is_loaded_by_entry_point(collect_runs, tmp_path):
    (tmp_path / "plugin-1.dist-info").mkdir()
    (tmp_path / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1")
    (tmp_path / "plugin-1.dist-info/entry_points.txt").write_text("[sdlm.policies]\necho = plugin:Echo")
    (run,) = collect_runs("eval --split validation --policy echo")
    assert (run["overall"]["n"], run["overall"]["solved"], run["overall"]["cell_accuracy"]) == (192, 0, 0)


def test_missing_factory_is_rejected(run_command):
    result = run_command("eval --split test --policy plugin:Missing", status=2)
    assert "Could not load the policy plugin:Missing" in result.stderr


def test_policy_that_fails_to_load_is_not_counted_in_the_ledger(run_command, collect_runs):
    command_line = "eval --split test --policy plugin:Echo"
    assert "must take the --model path" in run_command(f"{command_line} --model 1", status=2).stderr
    assert "--mode does not apply" in run_command(f"{command_line} --mode fill", status=2).stderr
    assert collect_runs(command_line)[0]["standing"]["configurations_seen"] == 1
