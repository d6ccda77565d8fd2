import csv

import pytest

from sdlm.errors import InputError
from sdlm.harness import cube
from sdlm.harness.policies.selector.config import REFERENCE_SELECTORS
from sdlm.harness.sat.dimacs import read_formula
from sdlm.harness.sat.solver_pool import SolverProcess
from tests.harness.sat.reference import encode_pigeonhole, format_dimacs, generate_3sat

pytest.importorskip("pysat")


@pytest.mark.parametrize("selector", REFERENCE_SELECTORS)
def test_real_files_get_their_known_status(real_data, selector):
    rows = csv.DictReader((real_data / "cnf/status.csv").read_text().splitlines())
    for row in (row for row in rows if not row["file"].startswith(("uuf2", "uf2", "hole9"))):  # these take seconds
        path = real_data / "cnf" / row["file"]
        model = cube(path, solve=True, selector=selector).verdict.model
        assert (model is not None) == (row["status"] == "SAT"), path
        assert model is None or all(set(model) & set(clause) for clause in read_formula(path).to_clauses())


def test_the_command_writes_icnf(sdlm, tmp_path):
    text = "p cnf 3 4\n1 1 2 0\n-1 3 0\n-1 2 0\n2 -2 0\n"
    expected = "p inccnf\n1 1 2 0\n-1 3 0\n-1 2 0\n2 -2 0\na 1 0\na -1 0\n"
    assert sdlm("cube", "-", "--selector", "occurrence", input=text).stdout == expected
    assert sdlm("cube", "-", "--selector", "occurrence", "--output", "out.icnf", input=text).stdout == ""
    assert (tmp_path / "out.icnf").read_text() == expected


@pytest.mark.parametrize(
    ("text", "status", "output"),
    [
        ("p cnf 0 0\n", 10, "s SATISFIABLE\nv 0\n"),
        ("p cnf 2 2\n1 2 0\n0\n", 20, "s UNSATISFIABLE\n"),
        ("p cnf 2 2\n1 -2 0\n2 0\n%\n0\n", 10, "s SATISFIABLE\nv 1 2 0\n"),
        ("p cnf 2147483647 2\n-2147483647 0\n5 2147483647 0\n", 10, "s SATISFIABLE\nv 5 -2147483647 0\n"),
        (format_dimacs(encode_pigeonhole(5)), 20, "s UNSATISFIABLE\n"),
        ("p cnf 1 1\none 0\n", 2, ""),
    ],
    ids=["empty", "empty clause", "SATLIB ending", "largest variable", "pigeonhole", "invalid token"],
)
def test_the_command_follows_the_output_conventions_of_sat_solvers(sdlm, text, status, output):
    assert sdlm("cube", "-", "--solve", input=text, status=status).stdout == output


def test_reference_selectors_take_over_600_variables(tmp_path):
    clauses = generate_3sat(0, 3000, 6000)
    (tmp_path / "large.cnf").write_text(format_dimacs(clauses))
    result = cube(tmp_path / "large.cnf", solve=True)
    model = set(result.verdict.model)
    assert len(result.cubes) == 16
    assert all(model & set(clause) for clause in clauses)


def test_a_wrong_model_is_never_reported(tmp_path, monkeypatch):
    (tmp_path / "f.cnf").write_text("p cnf 2 1\n1 2 0\n")
    monkeypatch.setattr(SolverProcess, "send_request", lambda *_: (True, 0, [-1, -2]))
    with pytest.raises(RuntimeError, match="does not satisfy"):
        cube(tmp_path / "f.cnf", solve=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "f.cnf"}, "would overwrite"),
        ({"output": "missing/out.icnf"}, "that exists|existing directory"),
        ({"depth": 21}, "from 0 to 20"),
        ({"max_length": 100}, "does not apply"),
        ({"selector": "random", "model": "m"}, "Remove one"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.cnf").write_text("p cnf 1 1\n1 0\n")
    with pytest.raises(InputError, match=message):
        cube("f.cnf", **options)
