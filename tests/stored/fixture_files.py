"""Read the stored files without sdlm, to get expected values."""

import json
from pathlib import Path

import pyarrow.parquet as pq

FIXTURE_DIRECTORY = Path(__file__).parent / "v1"


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def read_files(directory):
    """Return the bytes of every file under `directory`, by relative path."""
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_answers(path, columns):
    return pq.read_table(path, columns=columns).sort_by("puzzle").to_pylist()


def find_test_run(policy_name):
    """Return the directory of the policy's stored run on the `test` split."""
    (run_directory,) = FIXTURE_DIRECTORY.glob(f"runs/{policy_name}/*-test-*")
    return run_directory


ARGUMENTS = read_json(FIXTURE_DIRECTORY / "arguments.json")
