from pathlib import Path

import pytest

from sdlm.harness import evaluate
from sdlm.verifier import verify
from tests.stored.fixture_files import FIXTURE_DIRECTORY, read_answers, read_files


def test_release_verifies_and_is_not_modified():
    assert verify("release").ok
    assert read_files(Path("release")) == read_files(FIXTURE_DIRECTORY / "release")


def test_release_with_a_modified_source_file_fails_verification():
    source_path = Path("release/raw/train.csv")
    source_path.write_bytes(source_path.read_bytes().replace(b"1", b"2", 1))
    assert not verify("release").ok


@pytest.mark.parametrize(
    ("split", "row_count"), [("train", 12), ("validation", 6), ("test", 8), ("test_ood_confirm", 2)]
)
def test_split_loads_with_its_stored_rows(split, row_count):
    (run,) = evaluate(split, policy="oracle-1", runs_dir="new-runs")
    columns = ["puzzle", "solution"]
    assert run.scores["overall"]["n"] == row_count
    assert read_answers(run.path / "answers.parquet", columns) == read_answers(f"release/data/{split}.parquet", columns)
