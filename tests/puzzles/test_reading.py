"""The same puzzles give the same rows in every format. An unreadable file is rejected with its cause."""

import csv
import gzip
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

from sdlm import streams
from sdlm.errors import InputError
from sdlm.puzzles import PROBLEMS, read_rows, tables
from sdlm.sudoku import solve
from sdlm.sudoku.text import format_grids, parse_grids
from sdlm.verifier.puzzle_files import read_puzzle_file

with (Path(__file__).parents[1] / "vectors/ratings.csv").open() as vectors:
    PUZZLES = [row["puzzle"] for row in csv.DictReader(vectors)][:12]
PAIRS = list(zip(PUZZLES, format_grids(solve(parse_grids(pa.array(PUZZLES))[0])).to_pylist(), strict=True))
PUZZLE, SOLUTION = PAIRS[0]
RECORDS = [{"puzzle": puzzle, "solution": solution} for puzzle, solution in PAIRS]
LINES = "".join(f"{puzzle},{solution}\n" for puzzle, solution in PAIRS)
TABLE = "puzzle,solution\n" + LINES
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def format_nine_lines(puzzle):
    return "".join(puzzle[start : start + 9] + "\n" for start in range(0, 81, 9))


def format_ruled_grid(puzzle):
    lines = [
        " | ".join(" ".join(line[start : start + 3]) for start in (0, 3, 6))
        for line in format_nine_lines(puzzle).split()
    ]
    return "\n------+-------+------\n".join("\n".join(lines[start : start + 3]) for start in (0, 3, 6)) + "\n\n"


def write_file(directory, content, name="puzzles.csv"):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory / name


def read_grids(path, name):
    return [text for rows in read_rows(path) for text in format_grids(getattr(rows, name)).to_pylist()]


def read_problems(path):
    return [PROBLEMS[problem] for rows in read_rows(path) for problem in rows.problems]


FORMAT_VARIANTS = {
    "commas": TABLE,
    "semicolons": TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "byte-order mark": "\ufeff" + TABLE,
    "CRLF": TABLE.replace("\n", "\r\n"),
    "CR": TABLE.replace("\n", "\r"),
    "upper case": TABLE.upper(),
    "other names": "Quizzes,Solutions\n" + LINES,
    "padded": TABLE.replace(",", " ,  ").replace("\n", " \n "),
    "quoted": "".join(f'"{line}"\n' for line in TABLE.replace(",", '", "').splitlines()),
    "blank rows": TABLE.replace("\n", "\n\n,\n"),
    "title": "Puzzles, March\n\n" + TABLE,
    "separator hint": "sep=;\n" + TABLE.replace(",", ";"),
    "comments": "# by us\n" + TABLE + "# the end",
    "no last newline": TABLE.rstrip(),
    "dots": TABLE.replace("0", "."),
    "no header": LINES,
    "title, no header": "Our puzzles\n" + "_" * 60 + "\n" + LINES.replace(",", " 7.2 "),
    "JSON Lines under another name": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_give_the_same_rows_here_and_in_the_verifier(tmp_path, variant):
    path = write_file(tmp_path, FORMAT_VARIANTS[variant])
    assert list(zip(read_grids(path, "puzzles"), read_grids(path, "solutions"), strict=True)) == PAIRS
    verifier_rows = read_puzzle_file(path).to_pylist()
    assert [(row["puzzle"].replace(".", "0"), row["solution"]) for row in verifier_rows] == PAIRS


@pytest.mark.parametrize(
    "layout",
    [format_nine_lines, format_ruled_grid, lambda puzzle: f"Grid 01\n{format_nine_lines(puzzle)}", "{}\n".format],
)
def test_layouts_without_columns(tmp_path, layout):
    assert read_grids(write_file(tmp_path, "".join(map(layout, PUZZLES)).rstrip()), "puzzles") == PUZZLES


@pytest.mark.parametrize("puzzle", [PUZZLE, "." * 81])
def test_a_single_puzzle_below_a_comment(tmp_path, puzzle):
    path = write_file(tmp_path, f"# one\n{puzzle}")
    assert read_grids(path, "puzzles") == [puzzle.replace(".", "0")]
    assert read_puzzle_file(path)["puzzle"].to_pylist() == [puzzle]


def encode_parquet(table):
    sink = io.BytesIO()
    pq.write_table(table, sink)
    return sink.getvalue()


FILES = {"csv": TABLE.encode(), "jsonl": JSON_LINES.encode(), "parquet": encode_parquet(pa.Table.from_pylist(RECORDS))}


@pytest.mark.parametrize("compression", ["", *tables.COMPRESSION_EXTENSIONS])
@pytest.mark.parametrize("extension", FILES)
def test_every_format_under_every_compression(tmp_path, extension, compression):
    path = tmp_path / f"puzzles.{extension}{compression}"
    with xopen(path, "wb", threads=0) as file:
        file.write(FILES[extension])
    assert read_grids(path, "puzzles") == PUZZLES


@pytest.mark.parametrize("content", [*FILES.values(), gzip.compress(FILES["csv"])], ids=[*FILES, "gzip"])
def test_standard_input(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    assert read_grids(Path("-"), "solutions") == [solution for _, solution in PAIRS]


def format_as_numbers(convert, header="puzzle,solution\n"):
    return header + "".join(f"{convert(puzzle)},{solution}\n" for puzzle, solution in PAIRS)


INVALID_FILES = {
    "exponents": (format_as_numbers(lambda text: f"{float(text):.5E}"), "a spreadsheet turned"),
    "exponents, no header": (format_as_numbers(lambda text: f"{float(text):.5E}", ""), "a spreadsheet turned"),
    "decimal commas": ("puzzle;n\n8,00506E+79;1\n", "a spreadsheet turned"),
    "lost zeros": (format_as_numbers(int), "lost its leading zeros"),
    "lost zeros, no header": (format_as_numbers(int, ""), "lost its leading zeros"),
    "rounded": (f"puzzle\n{SOLUTION[:15]:0<81}\n", "lost its last digits"),
    "solutions as numbers": (f"puzzle,solution\n{PUZZLE},7.89251E+80\n", "a spreadsheet turned"),
    "JSON numbers": (f'{{"puzzle": {float(PUZZLE)}}}\n', "as numbers"),
    "Parquet structs": (encode_parquet(pa.table({"puzzle": [{"grid": PUZZLE}]})), "a dotted path"),
    "truncated JSON array": (json.dumps(RECORDS)[:-1], "truncated"),
    "unknown key": (json.dumps({"id": 1, "doc": {"grid": PUZZLE}}), "are 'id', 'doc.grid'.*--puzzle-column"),
    "multi-line fields": (f'grid,rules\n{PUZZLE},"a\n{PUZZLE}"\n', "'grid,rules'.*--puzzle-column"),
    "multi-line grids": (f'grid,id\n"\n{format_nine_lines(PUZZLE)}",a\n', "'grid,id'.*--puzzle-column"),
    "tokens": (json.dumps([[int(cell) + 1 for cell in puzzle] for puzzle in PUZZLES]), "1 to 10. Pass --first-digit 2"),
    "pickle": (pickle.dumps(RECORDS), "a pickle"),
    "broken JSON": (JSON_LINES + '{"puzzle": ', "each line must be a JSON object"),
    "all on one line": (" ".join(PUZZLES), "a puzzle after another grid"),
    "solution first": (f"{SOLUTION},{PUZZLE}\n", "a puzzle after another grid"),
    "grids above lines": (format_nine_lines(PUZZLE) + LINES, "above its first puzzle"),
    "truncated first row": (PUZZLE[:30] + "\n" + LINES, "above its first puzzle"),
    "short grid": (format_nine_lines(PUZZLE)[:-10], "8 lines"),
    "grid with other blanks": (format_nine_lines(PUZZLE).replace("0", "x") + format_nine_lines(PUZZLE), "line 1"),
    "open quote": ("puzzle,note\n" + f'{PUZZLE},"a\n{PUZZLE},b\n{PUZZLE},c"\n', "never closed"),
    "open quote in a short row": ("puzzle,a,b\n" + f'{PUZZLE},"a\n{PUZZLE},b,c\n', "never closed"),
    "Latin-1 in a short row": (f"puzzle,a,b\n{PUZZLE},,\n".encode() * 101 + b"\xe9,\n", "UTF-8"),
    "two puzzle columns": (f"puzzle,question\n{PUZZLE},{PUZZLE}\n", "more than one puzzle column"),
    "unknown names": (f"grid,rating\n{PUZZLE},3\n", "a column puzzle"),
    "UTF-16": (TABLE.encode("utf-16"), "UTF-8"),
    "truncated archive": (gzip.compress(TABLE.encode())[:-20], "cannot be read"),
    "empty": ("", "holds no puzzles"),
    "header only": ("puzzle,solution", "holds no puzzles"),
    "overlong line": ("7" * (25 << 20), "bytes in a line"),
}


@pytest.mark.parametrize("variant", INVALID_FILES)
def test_errors_name_the_file_and_the_cause(tmp_path, variant):
    content, cause = INVALID_FILES[variant]
    with pytest.raises(InputError, match=f"puzzles.*{cause}"):
        list(read_rows(write_file(tmp_path, content, "puzzles")))


def test_invalid_rows_keep_their_index(tmp_path):
    lines = {
        "field_count": PUZZLE,
        "puzzle_format": f"{PUZZLE[:-1]},{SOLUTION},1",
        "solution_format": f"{PUZZLE},{PUZZLE},1",
        "rating_format": f"{PUZZLE},{SOLUTION},hard",
        "": f"{PUZZLE},,",
        "clue_mismatch": f"{PUZZLE},{PAIRS[1][1]},1",
        "invalid_solution": f"{'.' * 81},{'1' * 81},1",
    }
    assert read_problems(write_file(tmp_path, "\n".join(["puzzle,solution,rating", *lines.values()]))) == list(lines)


@pytest.mark.parametrize("malformed_puzzle", [PUZZLE[:-1], PUZZLE.replace("0", "x")])
def test_a_solution_is_never_read_as_a_malformed_puzzle(tmp_path, malformed_puzzle):
    path = write_file(tmp_path, f"{LINES}{malformed_puzzle},{SOLUTION}\n")
    assert read_problems(path)[-1] == "puzzle_format"
    assert read_puzzle_file(path)["puzzle"][-1].as_py() == malformed_puzzle


def test_a_row_that_looks_like_a_comment_is_reported(tmp_path, capsys):
    assert read_problems(write_file(tmp_path, f"id,puzzle\n1,{PUZZLE}\n#N/A,{PUZZLE}\n")) == [""]
    assert "skipped as comments: 1" in capsys.readouterr().err


def test_dates_in_json_remain_strings(tmp_path):
    (rows,) = read_rows(write_file(tmp_path, json.dumps({"puzzle": PUZZLE, "source": "2024-01-31"})))
    assert rows.table.to_pylist() == [{"puzzle": PUZZLE, "source": "2024-01-31"}]


@given(
    notes=st.lists(st.text('a# ,;"\né', max_size=8), min_size=12, max_size=12),
    separator=st.sampled_from(",;\t"),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    block_bytes=st.integers(50, 700),
)
def test_blocks_of_any_size_agree_with_the_csv_module(tmp_path_factory, notes, separator, line_ending, block_bytes):
    text, records = io.StringIO(), [[puzzle, f"<{note}>"] for puzzle, note in zip(PUZZLES, notes, strict=True)]
    csv.writer(text, delimiter=separator, lineterminator=line_ending).writerows([["puzzle", "note"], *records])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_BYTES", block_bytes)
        batches = list(read_rows(path := write_file(tmp_path_factory.getbasetemp(), text.getvalue())))
    assert read_puzzle_file(path)["puzzle"].to_pylist() == PUZZLES
    assert [list(row.values()) for rows in batches for row in rows.table.to_pylist()] == records


REAL_FILE_ROW_COUNTS = {
    "formats/exchange_head.txt": 200,
    "formats/p096_sudoku.txt": 50,
    "formats/plain.sdk": 1,
    "formats/puzzle.ss": 1,
    "formats/radcliffe_head.csv": 200,
    "formats/snow2005.sdm": 100,
    "sudoku/17_clue.txt": 49158,
    "sudoku/extreme_test_20k.csv": 20000,
    "sudoku/extreme_train_1k.csv": 1000,
    "sudoku/forum_hardest_11plus.txt": 48766,
    "sudoku/multi_solution.txt": 10000,
    "sudoku/oracle_rounds.csv": 200,
    "sudoku/original_test_1k.csv": 1000,
    "sudoku/top1465.txt": 1465,
}


@pytest.mark.parametrize("name", REAL_FILE_ROW_COUNTS)
def test_real_files(real_data, name):
    assert read_problems(real_data / name) == [""] * REAL_FILE_ROW_COUNTS[name]


def test_a_categorical_column_is_measured_by_its_values(tmp_path):
    ids = pa.array([f"{row:080}" for row in range(100_000)]).dictionary_encode()
    pq.write_table(pa.table({"puzzle": pa.repeat(PUZZLE, len(ids)), "id": ids}), tmp_path / "a.parquet")
    assert sum(map(len, read_rows(tmp_path / "a.parquet"))) == len(ids)


def test_pythons_nan_is_a_missing_value(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"puzzle": PUZZLE, "rating": float("nan"), "source": 'a" NaN'}))
    (rows,) = read_rows(tmp_path / "a.jsonl")
    assert np.isnan(rows.ratings[0]) and not rows.problems[0] and rows.get_labels("source").names == ['a" NaN']


def test_a_quoted_prompt_may_contain_a_puzzle(tmp_path):
    (tmp_path / "a.csv").write_text(f'puzzle,prompt\n{PUZZLE},"Solve:\n{PUZZLE}\nThat is {PUZZLE}, so answer:"\n')
    assert [rows.problems.tolist() for rows in read_rows(tmp_path / "a.csv")] == [[0]]
