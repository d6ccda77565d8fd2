import shutil
import sys

import pytest

from tests.stored.fixture_files import FIXTURE_DIRECTORY

STORED_PATH_PREFIX = "/tmp/sdlm-fixtures"


@pytest.fixture(autouse=True)
def fixture_copy(tmp_path, monkeypatch):
    """Run each test in a copy of the fixtures, with the copy's ledger."""
    directory = tmp_path / "v1"
    shutil.copytree(FIXTURE_DIRECTORY, directory, ignore=shutil.ignore_patterns(".gitkeep"))
    for path in [*directory.glob("data/**/*.json"), *directory.glob("**/run.json")]:
        path.write_text(path.read_text("utf-8").replace(STORED_PATH_PREFIX, directory.as_posix()), "utf-8")
    monkeypatch.chdir(directory)
    monkeypatch.setenv("SDLM_DATA_DIR", str(directory / "data"))
    monkeypatch.setattr(sys, "path", sys.path.copy())  # sdlm appends the working directory to import a user's policy
    yield directory
    sys.modules.pop("naked_singles", None)
