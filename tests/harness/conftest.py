import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import pytest

PLUGIN_SOURCE = """
from sdlm import sudoku

class Lookahead:
    def __init__(self, model=None):
        self.stage = int(model.read_text()) if model else 2
    def sets(self, grids):
        return sudoku.consistent_values(grids, self.stage)

class Echo:
    def boards(self, puzzles):
        return puzzles
"""


@pytest.fixture
def run_command(sdlm, small_release, tmp_path):
    """Run a command line in a directory with `release`, the module `plugin`, and the model files `1`, `2` and `3`."""
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
    for stage in "123":
        (tmp_path / stage).write_text(stage)
    shutil.copytree(small_release, tmp_path / "release")
    return lambda command_line, **keywords: sdlm(*command_line.split(), **keywords)


@pytest.fixture
def collect_runs(run_command):
    """Like `run_command`, but add --json and return the runs that it prints."""
    return lambda command_line, **keywords: json.loads(run_command(f"{command_line} --json", **keywords).stdout)["runs"]


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    from tests.language_models import save_tiny_qwen

    return save_tiny_qwen(tmp_path_factory.mktemp("qwen"))


@pytest.fixture(scope="session")
def adapter(qwen, tmp_path_factory):
    from tests.language_models import save_adapter

    return save_adapter(qwen, tmp_path_factory.mktemp("adapter"))


@pytest.fixture
def adapter_copy(adapter, tmp_path):
    return shutil.copytree(adapter, tmp_path / "adapter")


@pytest.fixture(scope="session")
def run_vllm_job(engine_options):
    """Return a function that calls `job(engine_options, *arguments)` in a new process and returns its result.

    The processes are forked from one that has imported vLLM, since the import takes longer than starting an engine.
    """
    from tests.vllm_jobs import import_vllm, run_in_fork

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), import_vllm, (engine_options,)) as pool:
        yield lambda job, *arguments: pool.submit(run_in_fork, job, engine_options, *arguments).result()
