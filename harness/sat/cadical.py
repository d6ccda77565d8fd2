"""The solver process: it reads one JSON request per line, solves that cube with CaDiCaL, and writes one JSON reply.

It runs as a script and imports nothing from sdlm, so that it starts quickly.
"""

import ctypes
import json
import signal
import sys

from pysat.solvers import Cadical195

PR_SET_PDEATHSIG = 1


def solve_cube(
    clauses: list[list[int]], cube: list[int], conflict_limit: int | None
) -> tuple[bool | None, int, list[int] | None]:
    """Return whether `clauses` are satisfiable under `cube` (None at `conflict_limit`), the conflicts and a model.

    Each cube gets a new solver, so that its conflict count does not depend on which process solved which cubes.
    """
    with Cadical195() as solver:
        for clause in (*clauses, *([literal] for literal in cube)):
            solver.add_clause(clause)
        solver.conf_budget(conflict_limit or -1)
        return solver.solve_limited(), solver.accum_stats()["conflicts"], solver.get_model()


if __name__ == "__main__":
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # a hard cube must not outlive a killed parent
    current_clauses: list[list[int]] = []
    for request in map(json.loads, sys.stdin):
        current_clauses = request.get("clauses", current_clauses)
        print(json.dumps(solve_cube(current_clauses, request["cube"], request["conflict_limit"])), flush=True)
