"""The commands in cases/index.csv, whose inputs are modeled on public files, give their expected results."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from sdlm.cli import main

CASES = Path(__file__).parent / "cases"
EXPECTED_BY_COMMAND = dict(list(csv.reader((CASES / "index.csv").read_text().splitlines()))[1:])


def describe_result(arguments):
    """Run a command, and return its result in the words of index.csv."""
    command = arguments[0]
    result = CliRunner().invoke(
        main, arguments + ([] if command in ("label", "cube") else ["--json"]), catch_exceptions=False
    )
    if result.exit_code == 2:
        return "error"
    if command == "label":
        puzzles = [row["puzzle"] for row in csv.DictReader(result.stdout.splitlines())]
        assert len(set(puzzles)) == len(puzzles)
        assert set(puzzles) <= {line[:81] for line in Path("puzzles.csv").read_text().splitlines()}
        return "1 row" if len(puzzles) == 1 else f"{len(puzzles)} rows"
    if command == "cube":
        return result.stdout.splitlines()[0].removeprefix("s ").lower()
    report = json.loads(result.stdout)
    if command == "audit":
        assert not any(summary["flaws"] for summary in report["inputs"])
        return f"{sum(pair['exact'] for pair in report['pairs'])} overlaps"
    overall = report["runs"][0]["overall"]
    if command == "eval":
        return f"{overall['n']} formulas"
    return "all solved" if overall["solved"] == 1 else f"{overall['solved']:.0%} solved"


@pytest.mark.parametrize("command", EXPECTED_BY_COMMAND)
def test_case(tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(CASES, tmp_path / "cases"))
    assert describe_result(command.split()[1:]) in EXPECTED_BY_COMMAND[command].split(" or ")
