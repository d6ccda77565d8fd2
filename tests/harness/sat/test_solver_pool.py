import pytest

from sdlm.errors import InputError
from sdlm.harness.sat import solver_pool
from sdlm.harness.sat.dimacs import Formula
from sdlm.harness.sat.solver_pool import SolverProcess, solve_cubes
from tests.harness.sat.reference import encode_pigeonhole

solvers = pytest.importorskip("pysat.solvers")

TRIVIAL_JOB = (Formula.from_clauses([[1]]), ())


def test_conflict_counts_are_those_of_a_new_cadical():
    clauses, cubes, expected = encode_pigeonhole(6), [(), (1,), (-1, 8), (-1, -8)], []
    for cube in cubes:
        with solvers.Cadical195(bootstrap_with=clauses + [[literal] for literal in cube]) as solver:
            expected.append((solver.solve(), solver.accum_stats()["conflicts"]))
    formula = Formula.from_clauses(clauses)
    results = sorted(solve_cubes([(formula, cube) for cube in cubes]))
    assert [(result.is_satisfiable, result.conflict_count) for result in results] == expected


def test_the_conflict_limit_leaves_a_cube_undecided():
    (result,) = solve_cubes([(Formula.from_clauses(encode_pigeonhole(11)), ())], conflict_limit=100)
    assert result.is_satisfiable is None
    assert result.conflict_count >= 100


def test_closing_the_generator_kills_a_solver_that_would_run_for_hours(monkeypatch):
    started_solvers = []

    def start_solver():
        started_solvers.append(SolverProcess())
        return started_solvers[-1]

    monkeypatch.setattr(solver_pool, "SolverProcess", start_solver)
    results = solve_cubes([TRIVIAL_JOB, (Formula.from_clauses(encode_pigeonhole(16)), ())])
    assert next(results).model == [1]
    results.close()
    assert {solver.process.returncode is None for solver in started_solvers} == {False}


def test_a_killed_solver_is_an_error_and_not_a_verdict(monkeypatch):
    solver = SolverProcess()
    solver.process.kill()
    monkeypatch.setattr(solver_pool, "SolverProcess", lambda: solver)
    with pytest.raises(InputError, match="CaDiCaL exited with status"):
        list(solve_cubes([TRIVIAL_JOB]))
