import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def formulas(tmp_path_factory):
    """A directory of 40 DIMACS files."""
    directory = tmp_path_factory.mktemp("data") / "formulas"
    script = Path(__file__).parents[4] / "docs/examples/random_formulas.py"
    subprocess.run([sys.executable, script, directory, "40", "0"], check=True)
    return directory


@pytest.fixture
def write_states(tmp_path):
    """Return a function that writes labeled states to a JSON Lines file and returns its path."""

    def write_rows(rows, file_name="states.jsonl"):
        (tmp_path / file_name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / file_name

    return write_rows
