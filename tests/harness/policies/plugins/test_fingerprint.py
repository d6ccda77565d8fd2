"""A user's policy is reused only while it is provably the same, and a changed one is another configuration."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import sdlm as sdlm_package
from sdlm.harness import evaluate, select
from tests.releases import read_release_rows

PROJECT_ROOT = Path(sdlm_package.__file__).parent.parent
# Solves puzzles unless `is_broken`. A broken one still solves small batches, so that no probe can reveal the change.
SOLVER = """
from sdlm import sudoku

class Solver:
    def __init__(self, is_broken):
        self.is_broken = is_broken
    def boards(self, puzzles):
        return puzzles if self.is_broken and len(puzzles) > 20 else sudoku.solve(puzzles)
"""
LAZY_SOLVER = """
from sdlm import sudoku

class make:
    def boards(self, puzzles):
        {}
        return puzzles if is_broken and len(puzzles) > 20 else sudoku.solve(puzzles)
"""
# By name: the policy's module, and a file that it depends on, with `{}` for 0 and then for 1.
DEPENDENCIES = {
    "imported module": (SOLVER + "import other\nmake = lambda: Solver(other.BROKEN)", "other.py", "BROKEN = {}"),
    "module imported in a method": (
        LAZY_SOLVER.format("from package.other import BROKEN as is_broken"),
        "package/other.py",
        "BROKEN = {}",
    ),
    "file read at import": (SOLVER + "W = open('w' + 's'.strip()).read()\nmake = lambda: Solver(W == '1')", "ws", "{}"),
    "file read in a method": (LAZY_SOLVER.format("is_broken = open(f'w{1}').read() == '1'"), "w1", "{}"),
    "file read by native code": (
        LAZY_SOLVER.format("import pyarrow; is_broken = pyarrow.OSFile('weights').read() == b'1'"),
        "weights",
        "{}",
    ),
    "partial": (None, "mine.py", SOLVER + "import functools\nmake = functools.partial(Solver, {})"),
}
EVAL = "eval --split test --limit 40 --policy mine:make --json"


@pytest.fixture
def run_command(sdlm, small_release, tmp_path):
    (tmp_path / "release").symlink_to(small_release)
    return lambda line, env=None, **keywords: sdlm(
        *line.split(), env={"PYTHONDONTWRITEBYTECODE": "1"} | (env or {}), **keywords
    )


@pytest.fixture
def notebook(small_release, tmp_path, monkeypatch):
    """A `__main__` without a file, as in IPython. Returns a function that runs a cell and scores its `make`."""
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    monkeypatch.chdir(tmp_path)

    def run_cell(source):
        exec(source, vars(sys.modules["__main__"]))
        return evaluate("test", small_release, limit=40, policy="__main__:make")[0]

    return run_cell


def get_run(process):
    return json.loads(process.stdout)["runs"][0]


@pytest.mark.parametrize("name", DEPENDENCIES)
def test_changed_dependency_gives_a_new_score_and_loses_the_selection(run_command, tmp_path, name):
    module_source, file_name, template = DEPENDENCIES[name]
    (tmp_path / "package").mkdir()
    (tmp_path / "mine.py").write_text(module_source or "")
    (tmp_path / file_name).write_text(template.replace("{}", "0"))
    run_command("select --policy mine:make --limit 3")
    before = get_run(run_command(EVAL))
    (tmp_path / file_name).write_text(template.replace("{}", "1"))
    after = get_run(run_command(EVAL))
    assert (before["overall"]["solved"], before["standing"]) == (1, {"selected": True, "configurations_seen": 1})
    assert (after["overall"]["solved"], after["standing"]) == (0, {"selected": False, "configurations_seen": 2})


def test_setting_from_the_environment_is_part_of_the_policy(run_command, tmp_path):
    (tmp_path / "mine.py").write_text(SOLVER + "import os\nmake = lambda: Solver(os.environ['BROKEN'] == '1')")
    assert [get_run(run_command(EVAL, env={"BROKEN": value}))["overall"]["solved"] for value in "01"] == [1, 0]


def test_change_outside_the_process_is_found_by_the_probe(run_command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os\nfrom sdlm import sudoku\nclass make:\n"
        "    def boards(self, puzzles): return puzzles if os.path.isdir('outage') else sudoku.solve(puzzles)"
    )
    assert get_run(run_command(EVAL))["overall"]["solved"] == 1
    (tmp_path / "outage").mkdir()
    assert get_run(run_command(EVAL))["overall"]["solved"] == 0


def test_redefinition_in_a_notebook_gives_a_new_score(notebook):
    cells = [
        (SOLVER + "def make(): return Solver(False)", 1),
        ("def make(): return Solver(True)", 0),
        ("import numpy\nweights = numpy.zeros(3)\ndef make(): return Solver(weights.any())", 1),
        ("weights += 1", 0),
        ("Solver.boards = lambda self, puzzles: sudoku.solve(puzzles)", 1),
    ]
    assert [notebook(source).scores["overall"]["solved"] for source, _ in cells] == [solved for _, solved in cells]


def test_training_a_torch_model_in_memory_gives_a_new_score(notebook):
    pytest.importorskip("torch")
    source = (
        LAZY_SOLVER.format("is_broken = model.bias.item() > 5")
        + "import torch\nmodel = torch.nn.Linear(1, 1).bfloat16()"
    )
    first, unchanged, trained = map(notebook, (source, "", "model.bias.data += 9"))
    assert first.path == unchanged.path
    assert (first.scores["overall"]["solved"], trained.scores["overall"]["solved"]) == (1, 0)


def test_policy_from_standard_input_is_scored(small_release, tmp_path):
    script = SOLVER + (
        "make = lambda: Solver({})\nimport sdlm\n"
        f"(run,) = sdlm.harness.evaluate('test', {str(small_release)!r}, 40, policy='__main__:make')\n"
        "print(run.scores['overall']['solved'])"
    )
    environment = os.environ | {"PYTHONPATH": str(PROJECT_ROOT)}
    outputs = [
        subprocess.check_output(
            [sys.executable, "-"], input=script.format(flag), text=True, cwd=tmp_path, env=environment
        )
        for flag in (False, True)
    ]
    assert list(map(float, outputs)) == [1, 0]


STATEFUL_POLICY = """
import functools, logging, numpy
from sdlm import sudoku
CALLS, CACHE, COUNT, NAMES = [], {}, 0, {"a", "b", "c"}

@functools.cache
def load_table():
    return open(f"table{1}").read()

class make:
    def __init__(self):
        self.rng, self.log, self.buffer = numpy.random.default_rng(), logging.getLogger(), numpy.empty(99)
    def boards(self, puzzles):
        global COUNT
        COUNT += 1
        CALLS.append(len(puzzles)), CACHE.setdefault(len(NAMES), load_table())
        self.buffer[:] = self.rng.random(99)
        with open("calls.log", "a") as log:
            print(len(puzzles), file=log)
        return sudoku.solve(puzzles) * (self.rng.random(puzzles.shape) < 0.99)
"""


def test_random_policy_with_caches_and_logs_keeps_its_identity(run_command, small_release, tmp_path, monkeypatch):
    (tmp_path / "stateful.py").write_text(STATEFUL_POLICY)
    (tmp_path / "table1").write_text("weights")
    line = "eval --split test --policy stateful:make --json"
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    select(data=small_release, limit=3, policy="stateful:make")
    assert evaluate("test", small_release, shard="0/2", policy="stateful:make") == []
    merged, reused = run_command(f"{line} --shard 1/2"), run_command(f"{line} --shard 0/2")
    assert "Resuming" in merged.stderr and "Reusing" in reused.stderr
    assert get_run(merged)["overall"] == get_run(reused)["overall"]
    assert get_run(reused)["standing"] == {"selected": True, "configurations_seen": 1}
    assert [size for size in map(int, (tmp_path / "calls.log").read_text().split()) if size > 20] == [256, 144]
    repeated = run_command(line)
    assert "cannot be confirmed" in repeated.stderr and get_run(repeated)["path"] != get_run(merged)["path"]
    assert get_run(repeated)["standing"] == {"selected": True, "configurations_seen": 1}


RESEARCH_POLICY = """
import argparse, functools, json, logging, os, time
from sdlm import sudoku
from .tables import TABLE

logging.basicConfig(filename="messages.txt", level="INFO")
ARGUMENTS, _singleton = argparse.Namespace(offset=0, shard=os.getpid()), None

class Node:
    def __init__(self, weight):
        self.weight, self.peers = weight, []

def get_singleton():
    global _singleton
    _singleton = _singleton or Node(1)
    return _singleton

@functools.cache
def load_base():
    return int(open(f"base{1}").read())

class make:
    def __init__(self, path):
        self.path, self.start_time, self.device = path, time.time(), f"cuda:{os.getpid()}"
        self.nodes = [Node(index) for index in range(300)]
        for index, node in enumerate(self.nodes):
            node.peers = self.nodes[index + 1 : index + 9]
    def sets(self, grids):
        logging.info("%s on %s", time.time() - self.start_time, self.device)
        stage = int(self.path.read_text()) * get_singleton().weight * load_base() + ARGUMENTS.offset + TABLE["0"]
        return sudoku.consistent_values(grids, stage)

if __name__ == "__main__":
    json.dump({}, open("results.json", "w"))
"""


def test_winner_of_a_sweep_keeps_its_identity_in_another_process_and_directory(run_command, small_release, tmp_path):
    files = {"lab/policy.py": RESEARCH_POLICY, "lab/tables.py": "TABLE = {str(i): i for i in range(9999)}"}
    for name, text in (files | {"base1": "1", "weak": "1", "strong": "3", "results.json": "{}"}).items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    options = f"--data {small_release} --limit 30 --json"
    run_command(f"select {options} --policy lab.policy:make --model weak --model strong", cwd=tmp_path / "project")
    (tmp_path / "project/results.json").write_text('{"changed": true}')
    winner = get_run(run_command(f"eval {options} --split test", cwd=tmp_path / "project"))
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    named = run_command(f"eval {options} --split test --policy lab.policy:make --model strong", cwd=moved)
    assert winner["policy"] == "strong" and "Reusing" in named.stderr
    assert winner["standing"] == get_run(named)["standing"] == {"selected": True, "configurations_seen": 1}


def test_changed_setting_of_a_random_policy_is_another_configuration(notebook, monkeypatch):
    monkeypatch.setenv("POLICY_SEED", "0")
    source = """
import os, numpy
from sdlm import sudoku
class SamplingConfig: __module__ = "numpy"
CONFIG, SETTINGS = SamplingConfig(), {"calls": 0, "noise": 0.1}
CONFIG.temperature = 0.1
class make:
    def __init__(self): self.rng = numpy.random.default_rng(int(os.environ["POLICY_SEED"]))
    def boards(self, puzzles):
        SETTINGS["calls"] += 1
        return sudoku.solve(puzzles) * (self.rng.random(puzzles.shape) > SETTINGS["noise"] + CONFIG.temperature)
"""
    cells = [source, "", "SETTINGS['noise'] = 0.2", "CONFIG.temperature = 0.2", "os.environ['POLICY_SEED'] = '1'"]
    assert [notebook(cell).to_json()["standing"]["configurations_seen"] for cell in cells] == [1, 1, 2, 3, 4]


def test_probe_reveals_cells_as_the_run_does(small_release, tmp_path, monkeypatch):
    empty_counts = set()
    policy = SimpleNamespace(boards=lambda puzzles: empty_counts.update((puzzles == 0).sum(axis=1)) or puzzles)
    monkeypatch.setattr(sys.modules[__name__], "make", lambda: policy, raising=False)
    evaluate("test", small_release, 2, tmp_path, policy=f"{__name__}:make", empties=20)
    assert max(empty_counts) == 20


def test_policy_that_knows_only_its_own_puzzles_is_scored(notebook, small_release):
    table = {row["puzzle"]: list(map(int, row["solution"])) for row in read_release_rows(small_release, "test")}
    vars(sys.modules["__main__"]).update(table=table, np=np)
    source = "class make:\n    def boards(self, p): return np.array([table[''.join(map(str, row))] for row in p])"
    assert notebook(source).scores["overall"]["solved"] == 1


def test_upgrade_of_sdlm_scores_again_and_keeps_the_selection(run_command, tmp_path):
    (tmp_path / "mine.py").write_text(SOLVER + "make = lambda: Solver(False)")
    run_command("select --policy mine:make --limit 3")
    assert get_run(run_command(EVAL))["overall"]["solved"] == 1
    upgraded = shutil.copytree(PROJECT_ROOT / "sdlm", tmp_path / "upgraded/sdlm")
    (scoring,) = (path for path in upgraded.rglob("harness/**/*.py") if "solves(puzzles, boards)" in path.read_text())
    scoring.write_text(scoring.read_text().replace("solves(puzzles, boards)", "(puzzles == boards).all(axis=1)"))
    environment = {"PYTHONPATH": str(upgraded.parent)}
    assert read_reported_scores(run_command, tmp_path, environment) == [0, 0]
    run = get_run(run_command(EVAL, env=environment))
    assert (run["overall"]["solved"], run["standing"]) == (0, {"selected": True, "configurations_seen": 1})
    assert read_reported_scores(run_command, tmp_path, environment) == [0, 0]


def read_reported_scores(run_command, directory, environment):
    """Return the `solved` score of each row of the report's leaderboards."""
    run_command("report --output report.csv", env=environment)
    rows = csv.DictReader((directory / "report.csv").read_text().splitlines())
    return [float(row["value"]) for row in rows if (row["table"], row["column"]) == ("leaderboard", "solved")]


def test_files_that_a_library_reads_on_import_are_no_dependency(notebook, tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/lazy_library.py").write_text("open('library' + str(1)).close()")
    (tmp_path / "library1").write_text("settings")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    run = notebook(LAZY_SOLVER.format("import lazy_library; is_broken = False"))
    assert "lazy_library" in sys.modules and "library1" not in run.to_json()["dependencies"]
