"""Input over a limit is rejected by the real command, within 2 GB of memory."""

import gzip
import json
import resource
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sdlm import limits
from sdlm.documents import read_document
from sdlm.errors import InputError
from sdlm.puzzles import read_rows

PUZZLE = "007000040000063010000100300900050000000000097500028003000600008410000000802000001"
MB = 1 << 20


def write_sparse_file(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def write_gzip_bomb(path, prefix, pattern):
    """Write one small gzip member repeatedly, so that it decompresses to 10 GB."""
    path.write_bytes(gzip.compress(prefix) + gzip.compress(pattern * (MB // len(pattern))) * 10_000)


def write_repeated_value(path, value, row_count):
    column = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), row_count), [value])
    pq.write_table(pa.table({"puzzle": column}), path, store_schema=False, dictionary_pagesize_limit=32 * MB)


def write_late_repeated_value(path):
    column = pa.DictionaryArray.from_arrays(pa.array([0] + [1] * 32_767), ["x", "1" * 100_000])
    pq.write_table(pa.table({"puzzle": column}), path, store_schema=False)


def write_arrow_dictionary(path):
    table = pa.table({"puzzle": pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int8), ["1" * MB])})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write(table)


def write_nulls(path, row_count):
    pq.write_table(pa.table({"puzzle": pa.nulls(row_count)}), path)


def format_wide_header(column_count):
    return ",".join(["puzzle", *(f"c{column}" for column in range(1, column_count))]) + "\n"


def format_distinct_json_keys(count):
    return "".join(f'{{"key{key}": 1}}\n' for key in range(count))


CASES = {
    "file": ("audit a.csv", lambda path: write_sparse_file(path, 9 << 30), "8,589,934,592 bytes"),
    "line": ("audit a.csv", lambda path: write_sparse_file(path, 7 << 30), "bytes in a line"),
    "expansion": (
        "audit a.txt.gz",
        lambda path: write_gzip_bomb(path, b"", f"{PUZZLE}\n".encode()),
        "bytes expanded from",
    ),
    "blank lines": ("label a.csv.gz", lambda path: write_gzip_bomb(path, b"puzzle\n", b"\n"), "bytes expanded from"),
    "repeated row": (
        "audit a.parquet",
        lambda path: write_repeated_value(path, "1" * MB, 100_000),
        "bytes expanded from",
    ),
    "repeats after a short row": ("audit a.parquet", write_late_repeated_value, "bytes expanded from"),
    "npz": ("audit a.npz", lambda path: np.savez_compressed(path, np.zeros((MB, 81), np.uint8)), "bytes expanded from"),
    "Arrow dictionary": ("audit a.arrow", write_arrow_dictionary, "bytes expanded from"),
    "nested array": ("audit a.json", lambda path: path.write_text("[" * MB + "]" * MB), "64 levels"),
    "rows": ("audit a.parquet", lambda path: write_nulls(path, 100_000_001), "100,000,000 rows"),
    "bad rows": ("audit a.csv", lambda path: path.write_text("puzzle\n" + "x\n" * 3_000_000), "1,000,000 bad rows"),
    "columns": ("audit a.csv", lambda path: path.write_text(format_wide_header(4097) + PUZZLE), "4,096 columns"),
    "short rows": (
        "audit a.csv",
        lambda path: path.write_text(format_wide_header(4096) + "x\n" * 300_000),
        "fields, missing ones",
    ),
    "keys": ("audit a.jsonl", lambda path: path.write_text(format_distinct_json_keys(200_000)), "4,096 columns"),
    "absent keys": (
        "audit a.jsonl",
        lambda path: path.write_text(format_distinct_json_keys(4000) + "{}\n" * MB),
        "fields, missing ones",
    ),
    "nesting": ("audit a.jsonl", lambda path: path.write_text('{"a":' + "[" * MB + "]" * MB + "}"), "64 levels"),
    "formula": ("cube a.cnf", lambda path: write_sparse_file(path, 257 * MB), "268,435,456 bytes"),
    "compressed formula": (
        "cube a.cnf.gz",
        lambda path: write_gzip_bomb(path, b"p cnf 1 1\n", b"1 0\n"),
        "bytes expanded from",
    ),
    "variable": ("cube a.cnf", lambda path: path.write_text("p cnf 1 1\n2147483648 0"), "limit of 2,147,483,647"),
    "states": (
        "eval --data a.csv.gz",
        lambda path: write_gzip_bomb(path, b"cnf,label\n", b"a,1\n"),
        "bytes expanded from",
    ),
    "protocol": ("build --protocol a.toml", lambda path: write_sparse_file(path, 3 << 30), "65,536 bytes"),
    "dotted key": (
        "build --protocol a.toml",
        lambda path: path.write_text('"#".' + "a." * 30_000 + "a = 1"),
        "64 levels",
    ),
    "nested protocol": ("build --protocol a.json", lambda path: path.write_text("[" * MB), "64 levels"),
}


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))


@pytest.fixture
def run_rejected_command(sdlm):
    thread_limits = {"NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "1"}  # each thread reserves a stack
    return lambda *arguments: sdlm(*arguments, status=2, env=thread_limits, preexec_fn=limit_memory).stderr


@pytest.mark.parametrize(("command", "write", "cause"), CASES.values(), ids=CASES)
def test_input_over_a_limit_is_rejected(run_rejected_command, tmp_path, command, write, cause):
    name = command.split()[-1]
    write(tmp_path / name)
    message = run_rejected_command(*command.split())
    (tmp_path / name).unlink()
    assert name in message and cause in message and message.count("\n") == 1


def test_a_source_over_the_limit_is_not_copied(run_rejected_command, tmp_path):
    (tmp_path / "source").mkdir()
    write_sparse_file(tmp_path / "source/train.csv", 1 << 40)
    assert "over the limit" in run_rejected_command("build", "--source-dir", "source")
    shutil.rmtree(tmp_path / "source")
    assert not list(tmp_path.iterdir())


def test_parquet_over_the_expansion_limit_is_rejected_before_its_first_row(tmp_path):
    write_repeated_value(tmp_path / "a.parquet", PUZZLE, 12_000_000)
    with pytest.raises(InputError, match="bytes expanded from"):
        next(read_rows(tmp_path / "a.parquet"))


def test_input_at_the_limits_is_read(tmp_path):
    deep = json.loads("[" * 63 + "]" * 63)
    (tmp_path / "a.jsonl").write_text(json.dumps({"puzzle": PUZZLE, "deep": deep, "text": '\\"[{' * 99 + "\\"}))
    (tmp_path / "a.csv").write_text(
        format_wide_header(limits.COLUMNS.maximum) + PUZZLE + "," * (limits.COLUMNS.maximum - 1)
    )
    for name in ("a.jsonl", "a.csv"):
        assert [rows.problems.tolist() for rows in read_rows(tmp_path / name)] == [[0]]
    assert read_document((tmp_path / "a.jsonl").rename(tmp_path / "a.json"))["deep"] == deep

    (tmp_path / "a.jsonl").write_text(json.dumps({"puzzle": PUZZLE, "text": "\\", "deep": [deep]}))
    with pytest.raises(InputError, match="64 levels"):
        list(read_rows(tmp_path / "a.jsonl"))
    with pytest.raises(ValueError, match="64 levels"):
        read_document((tmp_path / "a.jsonl").replace(tmp_path / "a.json"))
