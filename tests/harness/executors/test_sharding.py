"""Shards give the same run as one process."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from sdlm.errors import InputError
from sdlm.harness import evaluate

EVAL_COMMAND = "eval --split train --policy logged:Logged --json"
CHUNK_COUNT = 6


def test_last_shard_merges_the_run(run_command, read_run, drain_chunk_log):
    expected = read_run(run_command(f"{EVAL_COMMAND} --runs-dir expected"))
    drain_chunk_log()
    first_result = run_command(f"{EVAL_COMMAND} --shard 3/4")
    assert json.loads(first_result.stdout)["runs"] == [] and f"run {CHUNK_COUNT - 1} more" in first_result.stderr
    with ThreadPoolExecutor(3) as pool:
        other_results = list(pool.map(run_command, [f"{EVAL_COMMAND} --shard {index}/4" for index in range(3)]))
    merged_runs = [read_run(result) for result in other_results if json.loads(result.stdout)["runs"]]
    assert merged_runs and all(run == expected for run in merged_runs)
    assert len(drain_chunk_log()) == CHUNK_COUNT


def test_last_shard_records_the_selection(run_command, collect_runs):
    select_command = "select --policy logged:Logged --policy oracle-1"
    result = run_command(f"{select_command} --json --shard 1/2")
    assert json.loads(result.stdout) == {"winner": None, "winners": [], "runs": []}
    assert "logged" in result.stderr and "oracle" not in result.stderr  # each run has one chunk; this shard ran one
    assert len(collect_runs("eval --split test --limit 4")) == 4  # only the reference policies
    assert len(collect_runs(f"{select_command} --shard 0/2")) == 2


@pytest.mark.parametrize("shard", ["4/4", "-1/4", "1", "0/0", "a/b", ""])
def test_invalid_shard_is_rejected(small_release, tmp_path, shard):
    with pytest.raises(InputError, match="--shard must"):
        evaluate("test", small_release, runs_dir=tmp_path, shard=shard)
