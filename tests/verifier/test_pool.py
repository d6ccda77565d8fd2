import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

from sdlm.verifier.directory import ReleaseDirectory
from sdlm.verifier.errors import InvalidFileError
from sdlm.verifier.grids import BAD_ROW_REASONS, VALID
from sdlm.verifier.pool import infer_side, read_pool
from sdlm.verifier.puzzle_files import read_puzzle_file

PUZZLE = "007000040000063010000100300900050000000000097500028003000600008410000000802000001"
SOLUTION = "137285946249763815685149372961357284328416597574928163753691428416832759892574631"
DOTTED_PUZZLE = PUZZLE.replace("0", ".")
GRID_LINES = [DOTTED_PUZZLE[start : start + 9] for start in range(0, 81, 9)]


@pytest.fixture
def create_pool(tmp_path):
    def write_and_read(name, content):
        (tmp_path / "raw").mkdir()
        if isinstance(content, pa.Table):
            pq.write_table(content, tmp_path / "raw" / name)
        else:
            with xopen(tmp_path / "raw" / name, "wb", threads=0) as file:
                file.write(content.encode())
        return read_pool(ReleaseDirectory(tmp_path.resolve()), [name])

    return write_and_read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f"quizzes,solutions\r\n{PUZZLE},{SOLUTION}\r\n"),
        ("a.csv", f"puzzle\r{PUZZLE}\r"),
        ("a.csv", f'\ufeffA title\n\n Question ;note\n" {DOTTED_PUZZLE} ";"two\nlines"\n'),
        ("a.csv", f"puzzle,solution\n#{PUZZLE},{SOLUTION}\n{PUZZLE},\n,\n"),
        ("a.csv", f"puzzle,solution,solutions\n{PUZZLE},{SOLUTION},1\n"),
        ("a.tsv.gz", f"id\tpuzzle\n1\t{PUZZLE}"),
        ("a.txt.bz2", f"Hard ones\n# a comment\n7f3 {DOTTED_PUZZLE}:{SOLUTION} 7.2\n"),
        ("a.txt.xz", PUZZLE.replace("0", "_")),
        ("a.ss", "Grid 1\n" + "".join(f"{line[:3]}|{line[3:6]}|{line[6:]}\n---+---+---\n" for line in GRID_LINES)),
        ("a.jsonl.zst", json.dumps({"Puzzle": PUZZLE, "answer": None, "rating": 4.0}) + "\n\n"),
        ("a.parquet", pa.table({"question": [DOTTED_PUZZLE], "rating": [float("nan")]})),
    ],
    ids=range(11),
)
def test_every_format_gives_the_same_row(create_pool, to_grids, name, content):
    pool = create_pool(name, content)
    assert pool.validity_codes.tolist() == [VALID]
    assert pool.puzzles.tolist() == to_grids([PUZZLE]).tolist()
    assert pool.solutions.tolist() == to_grids([SOLUTION]).tolist()


def test_bad_rows_keep_their_index_and_get_the_first_reason(create_pool):
    rows = [
        f"{PUZZLE},{SOLUTION}",
        f"{PUZZLE[1:]},x,x",
        f"{PUZZLE},{PUZZLE},x",
        f"2{PUZZLE[1:]},{SOLUTION},1e3",
        f"2{PUZZLE[1:]},{SOLUTION},1",
        f"{PUZZLE},3{SOLUTION[1:]},1",
        f"2{PUZZLE[1:]},,1",
        f"{'0' * 81},,-1.5",
    ]
    pool = create_pool("a.csv", "\n".join(["puzzle,solution,rating", *rows]))
    assert pool.validity_codes.tolist() == [*range(len(BAD_ROW_REASONS)), VALID]
    assert (pool.is_ambiguous[-1], pool.official_ratings[-1]) == (True, -1.5)


def test_split_column_overrides_the_file_name(create_pool):
    pool = create_pool("test.csv", "puzzle,split\n" + "".join(f"{PUZZLE},{side}\n" for side in ("TRAIN", "", "dev")))
    assert pool.side_indices.tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    ("name", "side"),
    [("test/Training_1.csv", "train"), ("hardest_test.csv", "test"), ("latest.csv", None), ("train_test.csv", None)],
)
def test_side_must_start_a_word_of_the_base_name(name, side):
    assert infer_side(name) == side


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", "puzzle,question\n"), ("a.sdk", "\n".join(GRID_LINES[:8])), ("a.jsonl", "{"), ("a.parquet", "text")],
)
def test_unreadable_file_is_named_in_the_error(create_pool, name, content):
    with pytest.raises(InvalidFileError, match=f"raw/{name} cannot be read"):
        create_pool(name, content)


def test_real_files_have_their_known_row_counts(real_data):
    expected = {"p096_sudoku.txt": 50, "snow2005.sdm": 100, "exchange_head.txt": 200, "radcliffe_head.csv": 200}
    for name, row_count in (expected | {"plain.sdk": 1, "puzzle.ss": 1}).items():
        puzzles = read_puzzle_file(real_data / "formats" / name)["puzzle"].to_pylist()
        assert [len(puzzle) for puzzle in puzzles] == [81] * row_count


def test_file_with_only_a_header_has_no_rows(tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/a.csv").write_text("puzzle")
    (tmp_path / "raw/b.csv").write_text(f"puzzle\n{PUZZLE}")
    assert read_pool(ReleaseDirectory(tmp_path.resolve()), ["b.csv", "a.csv"]).file_ranges == {
        "a.csv": range(0),
        "b.csv": range(1),
    }
