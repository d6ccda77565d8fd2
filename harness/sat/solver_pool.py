"""Solves cubes in parallel. CaDiCaL cannot be interrupted, so it runs in subprocesses that can be killed."""

import json
import sys
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE, Popen
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.sudoku.jit import get_thread_count

from .dimacs import Cube, Formula


class SolverRequest(TypedDict):
    cube: list[int]
    conflict_limit: int | None
    clauses: NotRequired[list[list[int]]]  # default: those of the previous request


class CubeResult(NamedTuple):
    job_index: int
    is_satisfiable: bool | None  # None if the conflict limit was reached
    conflict_count: int
    model: list[int] | None  # a literal for each variable that occurs


class SolverProcess:
    """A running `cadical.py`. It gets variables renumbered from 1, since CaDiCaL's memory grows with the largest."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", str(Path(__file__).with_name("cadical.py"))]
        self.process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True)
        self.formula: Formula | None = None
        self.variables = np.zeros(1, np.int64)  # the original numbers, indexed by the solver's

    def solve_cube(self, job_index: int, formula: Formula, cube: Cube, conflict_limit: int | None) -> CubeResult:
        request = SolverRequest(cube=[], conflict_limit=conflict_limit)
        if formula is not self.formula:
            self.formula, self.variables = formula, np.append(0, formula.list_variables())
            request["clauses"] = Formula(self.renumber_literals(formula.literals)).to_clauses()
        request["cube"] = self.renumber_literals(np.array(cube, np.int32)).tolist()
        is_satisfiable, conflict_count, model = self.send_request(request)
        if is_satisfiable:
            is_true = np.isin(np.arange(len(self.variables)), model or [])
            model = np.where(is_true, self.variables, -self.variables)[1:].tolist()
        return CubeResult(job_index, is_satisfiable, conflict_count, model if is_satisfiable else None)

    def renumber_literals(self, literals: NDArray[np.int32]) -> NDArray[np.int32]:
        return np.asarray(np.sign(literals) * np.searchsorted(self.variables, np.abs(literals)), np.int32)

    def send_request(self, request: SolverRequest) -> tuple[bool | None, int, list[int] | None]:
        """Return the result of `cadical.solve_cube` for `request`."""
        assert self.process.stdin and self.process.stdout
        try:
            print(json.dumps(request), file=self.process.stdin, flush=True)
            is_satisfiable, conflict_count, model = json.loads(self.process.stdout.readline())
        except (OSError, ValueError) as error:
            raise InputError(
                f"CaDiCaL exited with status {self.process.wait()}. If it ran out of memory, lower NUMBA_NUM_THREADS."
            ) from error
        return is_satisfiable, conflict_count, model


def solve_cubes(jobs: Sequence[tuple[Formula, Cube]], conflict_limit: int | None = None) -> Generator[CubeResult]:
    """Yield the result of each of `jobs`, in order of completion. Closing the generator kills the solvers."""
    solvers = [SolverProcess() for _ in range(min(get_thread_count(), len(jobs)))]
    pending_jobs = enumerate(jobs)
    results: SimpleQueue[CubeResult | Exception] = SimpleQueue()

    def run_jobs(solver: SolverProcess) -> None:
        try:
            for job_index, (formula, cube) in pending_jobs:
                results.put(solver.solve_cube(job_index, formula, cube, conflict_limit))
        except Exception as error:
            results.put(error)

    thread_pool = ThreadPoolExecutor(max(len(solvers), 1))
    try:
        for solver in solvers:
            thread_pool.submit(run_jobs, solver)
        for _ in jobs:
            if isinstance(result := results.get(), Exception):
                raise result
            yield result
    finally:
        for solver in solvers:
            solver.process.kill()
        thread_pool.shutdown()
        for solver in solvers:
            with suppress(OSError):
                solver.process.communicate()
