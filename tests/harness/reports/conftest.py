import json

import numpy as np
import pyarrow as pa
import pytest

from sdlm.harness import UNPARSABLE, evaluate, open_run, report, score
from sdlm.harness.api.spec import PolicySpec
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.storage.run_writer import RunWriter
from sdlm.harness.tasks.board import BoardTask
from sdlm.harness.tasks.cell import CellTask


@pytest.fixture(scope="session")
def special_text():
    """A run name and model answer with a spreadsheet formula, HTML, and LaTeX's and Markdown's special characters."""
    return '=1+1 <img src=x onerror="document.title=1"></td> $\\bad{$ | *a_b* & 100%'


@pytest.fixture(scope="session")
def runs_dir(small_release, tmp_path_factory, special_text):
    """Runs on `test`: two reference policies, three seeds of one recipe, a later step, a scored file, and sets."""
    directory, dataset = tmp_path_factory.mktemp("runs"), load_dataset(small_release, "test")
    puzzles, solutions = (dataset.table[column].to_pylist() for column in ("puzzle", "solution"))

    def store_run(settings, task, answers, training=None):
        spec = PolicySpec(settings["policy"], {}, settings, task, 400, None, training=training or {})
        writer = RunWriter(directory, spec, dataset)
        writer.begin_run()
        writer.save_chunk(0, pa.table(answers))
        writer.finish_if_complete()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SDLM_DATA_DIR", str(tmp_path_factory.mktemp("ledgers")))
        evaluate("test", small_release, runs_dir=directory, policy=["oracle-1", "oracle-3"])
        evaluate("test", small_release, limit=40, runs_dir=directory, policy="oracle-3")
        for seed, step, solved_count in [(0, 10, 40), (1, 10, 80), (2, 10, 120), (0, 20, 200)]:
            boards = solutions[:solved_count] + puzzles[solved_count:]
            training = {"seed": seed, "step": step, "empties": None, "recipe": "one"}
            store_run({"policy": "trained", "model": f"{step}-{seed}"}, BoardTask(), {"board": boards}, training)
        answers = {
            "sets": [[UNPARSABLE * (cell == "0") for cell in puzzle] for puzzle in puzzles],
            "texts": [[special_text] * puzzle.count("0") for puzzle in puzzles],
            "unparsable": np.ones(400),
            "cells_asked": np.ones(400),
        }
        store_run(
            {"policy": "unparsable-policy", "mode": "sets", "budget": 1, "stage": 1}, CellTask("sets", 1, 1), answers
        )
        (directory / "boards.jsonl").write_text(json.dumps({"puzzle": puzzles[0], "predict": special_text}))
        score(directory / "boards.jsonl", "test", small_release, name=special_text, runs_dir=directory)
    return directory


@pytest.fixture(scope="session")
def validation_rows(small_release):
    """Ten puzzles of each bucket."""
    return load_dataset(small_release, "validation").sample_rows(30)


@pytest.fixture
def create_run(validation_rows, tmp_path):
    """Return a function that stores a run whose samples solve the first `solved_counts` puzzles of each bucket."""
    rows = validation_rows.table.to_pylist()
    ranks = [sum(other["bucket"] == row["bucket"] for other in rows[:index]) for index, row in enumerate(rows)]

    def store_run(name, *solved_counts, costs=None, training=None, text=None, **settings):
        boards = [
            [row["solution" if rank < count else "puzzle"] for count in solved_counts]
            for row, rank in zip(rows, ranks, strict=True)
        ]
        answers = {"board": [samples[0] for samples in boards], "sample_boards": boards}
        constants = (costs or {}) | ({"text": text, "unparsable": 0} if text else {})
        task = BoardTask(samples=len(solved_counts))
        settings = {"policy": "custom", "model": name} | task.settings | settings
        spec = PolicySpec(name, {}, settings, task, len(rows), None, training=training or {})
        writer = RunWriter(tmp_path / "runs", spec, validation_rows)
        writer.begin_run()
        writer.save_chunk(0, pa.table(answers | {key: [value] * len(rows) for key, value in constants.items()}))
        writer.finish_if_complete()
        return open_run(writer.path)

    return store_run


@pytest.fixture
def write_report(tmp_path):
    """Return a function that writes the report of the runs from `create_run`, and returns its path."""
    return lambda extension, *tables: report(tmp_path / "runs", output=tmp_path / f"report{extension}", table=tables)


@pytest.fixture
def read_table(write_report):
    """Return a function that returns the rows of a table in the JSON report."""
    return lambda key: json.loads(write_report(".json", key).read_text())["rankings"][0][key]
