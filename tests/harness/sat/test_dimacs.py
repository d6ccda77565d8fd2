import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

from sdlm.errors import InputError
from sdlm.harness.sat.dimacs import parse_dimacs, read_formula
from sdlm.limits import FORMULA
from tests.harness.sat.reference import format_dimacs, formulas


@pytest.fixture
def read_clauses(tmp_path):
    def write_and_read(content, name="formula.cnf"):
        with xopen(tmp_path / name, "wb") as file:
            file.write(content)
        return read_formula(tmp_path / name).to_clauses()

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        b"p cnf 3 2\n1 -2 0\n2 3 0\n%\n0\n\n",
        b"p cnf 3 2\n1\n-2\n0\n2\n3 0\n",
        b"p cnf 3 2\n1 -2 0 2 3 0",
        b"p cnf 3 2\nc again\np cnf 3 2\n1 -2 0 2 3 0",
        b"p cnf 3 2\n1 -2 0\n2 3",
        b"p cnf 3 2\n1 -2 0\n2 3\n%\n",
        b"c caf\xe9 100%\n  c p cnf 9 9\n\np  cnf\t3 2 \n 1\t-2 0\n\tc 7 0\n2 3 0\nc",
        b"\xef\xbb\xbfc\r\np cnf 3 2\r\n1 -2 0\r\n2 3 0\r\n\x1a",
        b"c\rp cnf 3 2\r1 -2 0\r2 3 0\r",
    ],
)
def test_published_layouts_are_parsed(read_clauses, content, capsys):
    assert read_clauses(content) == [[1, -2], [2, 3]]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_files_are_read(read_clauses, suffix):
    assert read_clauses(b"p cnf 2 1\n1 -2 0\n", f"formula.cnf.{suffix}") == [[1, -2]]


@given(formulas, st.sampled_from([" ", "\n", "\r\n", "\t ", "\nc 1 0\n"]))
def test_any_spacing_gives_the_same_clauses(clauses, separator):
    header, _, body = format_dimacs(clauses).partition("\n")
    assert parse_dimacs(f"{header}\n{separator.join(body.split())}", "text")[0].to_clauses() == clauses


def test_empty_formula_and_empty_clause(read_clauses):
    assert read_clauses(b"p cnf 0 0\n") == []
    assert read_clauses(b"p cnf 1 2\n1 0\n0\n") == [[1], []]


@pytest.mark.parametrize("header", [b"p cnf 1 2", b"p cnf 3 1"])
def test_an_understated_header_causes_a_notice_and_drops_no_clause(read_clauses, header, capsys):
    assert read_clauses(header + b"\n1 0\n-3 0\n") == [[1], [-3]]
    assert "should be `p cnf 3 2`" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1: expected the header"),
        (b"c\n1 2 0\n", "line 2: expected the header"),
        (b"p wcnf 2 1\n5 1 2 0\n", "expected the header"),
        (b"p cnf 2 3\n1 2 0\n", "has 1 clauses, but its header declares 3"),
        (b"p cnf 2 1\nc\n1 x2 0\n", "line 3: 'x2' is not a literal"),
        (b"p cnf 2 1\n1 2.5 0\n", "'2.5' is not a literal"),
        (b"p cnf 2 1\n1 - 2 0\n", "'-' is not a literal"),
        (b"p cnf 2 1\n1 -0 2 0\n", "'-0' is not a literal"),
        (b"p cnf 2 1\n1 -00 2 0\n", "'-00' is not a literal"),
        (b"p cnf 2 1\np cnf 2 2\n2 0\n", "line 2: 'p' is not a literal"),
        (b"p cnf 2 1\n1 0\np cnf 2 1\n2 0\n", "line 3: 'p' is not a literal"),
        (b"p cnf 2 1\n1 0\n%\n0\n2 0\n", "line 3: '%' ends the formula, but more text follows"),
        (b"p cnf 2 1\n1 -99999999999 0\n", "line 2: '-99999999999' is over the limit"),
        (b"p cnf 2 1\n1 2147483648 0\n", "line 2: '2147483648' is over the limit"),
        (b"p cnf 2 1\n" + b"9" * 100_000, "line 2: '9+' is over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_line_and_the_token(read_clauses, content, message):
    with pytest.raises(InputError, match=message):
        read_clauses(content)


def test_size_limit_counts_decompressed_bytes(read_clauses, monkeypatch):
    monkeypatch.setattr("sdlm.limits.FORMULA", FORMULA._replace(maximum=1 << 20))
    with pytest.raises(InputError, match="limit of 1,048,576 bytes"):
        read_clauses(b" " * (2 << 20), "formula.cnf.gz")


def test_real_files_have_their_known_sizes(real_data, capsys):
    for row in csv.DictReader((real_data / "cnf/status.csv").read_text().splitlines()):
        assert read_formula(real_data / "cnf" / row["file"]).compute_header() == (
            int(row["variables"]),
            int(row["clauses"]),
        )
    assert not capsys.readouterr().err
