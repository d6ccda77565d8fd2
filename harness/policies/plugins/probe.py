"""A user's policy's answers to a few fixed puzzles."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from sdlm.sudoku import solve
from sdlm.sudoku.text import format_grids, parse_grids

from ...api.spec import hash_json
from ...api.task import Task
from ...datasets.dataset import reveal_cells
from ...tasks.board import BoardTask
from ...tasks.cell import CellTask

# Generated, from easy to hard, and in no release. Stored ledger keys depend on them.
PROBE_PUZZLES = Path(__file__).with_name("probe_puzzles.txt").read_text("ascii").split()


def hash_probe_answers(policy: object, empties: int | None) -> str | None:
    """Return a hash of the answers of `policy`, or None if it fails. `empties` applies as it does in the run."""
    is_cell_policy = callable(getattr(policy, "sets", None))
    task: Task[Any] = CellTask("sets", budget=1, stage=1) if is_cell_policy else BoardTask()
    puzzles = parse_grids(pa.array(PROBE_PUZZLES))[0]
    inputs = pa.table({"puzzle": format_grids(reveal_cells(puzzles, solve(puzzles), empties) if empties else puzzles)})
    try:
        return hash_json(pa.table(task.run_batch(policy, inputs)).column(0).to_pylist())
    except Exception:  # a lookup table knows only its own puzzles; the run reports any real failure
        return None
