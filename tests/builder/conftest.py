import csv
import shutil

import pytest


@pytest.fixture
def source(small_source, tmp_path):
    """A copy of `small_source` that a test may modify."""
    return shutil.copytree(small_source, tmp_path / "source")


@pytest.fixture(scope="session")
def source_rows(small_source):
    return {
        side: list(csv.DictReader((small_source / f"{side}.csv").read_text().splitlines()))
        for side in ("train", "test")
    }
