"""A run is the same after a crash, beside concurrent runs, and with any chunk size."""

import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow.parquet as pq

from sdlm.harness import evaluate, open_run
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.executors.local import LocalExecutor
from sdlm.harness.executors.sharding import Shard
from sdlm.harness.runner import run_evaluations

# Kills the process while it writes the file that KILL_ON_WRITE names, before the file has its footer.
KILL_HOOK_SOURCE = """
import os, signal
import pyarrow.parquet

def write_and_kill(writer, table, *arguments, write_table=pyarrow.parquet.ParquetWriter.write_table, **keywords):
    write_table(writer, table, *arguments, **keywords)
    if writer.where.name.endswith(os.environ["KILL_ON_WRITE"]):
        os.kill(os.getpid(), signal.SIGKILL)

if "KILL_ON_WRITE" in os.environ:
    pyarrow.parquet.ParquetWriter.write_table = write_and_kill
"""


def test_run_killed_during_a_write_resumes_with_the_same_answers(run_command, collect_runs, tmp_path):
    with (tmp_path / "plugin.py").open("a") as file:
        file.write(KILL_HOOK_SOURCE)
    command_line = "eval --split train --policy plugin:Lookahead"
    for file_name in ("000002.parquet", "answers.parquet"):
        run_command(command_line, env={"KILL_ON_WRITE": file_name}, status=-signal.SIGKILL)
    (resumed,) = collect_runs(command_line, env={"KILL_ON_WRITE": "000000.parquet"})  # fails if chunk 0 runs again
    (uninterrupted,) = collect_runs(f"{command_line} --runs-dir other")
    actual, expected = (
        open_run(tmp_path / run["path"]).answers().drop_columns("seconds") for run in (resumed, uninterrupted)
    )
    assert actual == expected and len(actual) == 1536


def test_concurrent_runs_corrupt_neither_each_other_nor_the_ledger(collect_runs):
    command_lines = [f"eval --split test --policy plugin:Lookahead --model {stage}" for stage in "1122"]
    with ThreadPoolExecutor(4) as pool:
        runs = [run for (run,) in pool.map(collect_runs, command_lines)]
    assert runs[0]["overall"] == runs[1]["overall"] != runs[2]["overall"] == runs[3]["overall"]
    assert collect_runs(command_lines[0])[0]["standing"] == {"selected": False, "configurations_seen": 2}


def test_run_does_not_depend_on_chunk_or_merge_size(small_release, tmp_path, monkeypatch):
    (expected,) = evaluate("train", small_release, runs_dir=tmp_path / "expected", policy="oracle-1")
    executor = LocalExecutor()
    spec = replace(executor.resolve_spec({"policy": "oracle-1"}), chunk_size=100)
    monkeypatch.setattr("sdlm.harness.storage.run_writer.MERGE_BATCH_ANSWERS", 250)
    ((_, actual),) = run_evaluations([spec], load_dataset(small_release, "train"), tmp_path, executor, Shard(0, 1))
    assert pq.read_metadata(actual.path / "answers.parquet").num_row_groups == 6
    assert actual.answers().drop_columns("seconds") == expected.answers().drop_columns("seconds")
    for run in (expected, actual):
        del run.scores["overall"]["seconds"], run.scores["overall"]["intervals"]["seconds"]
    assert actual.scores["overall"] == expected.scores["overall"]
