import csv
import hashlib
import itertools
import json

import pyarrow.parquet as pq
import pytest

from sdlm.errors import InputError
from sdlm.harness import evaluate, report, score
from tests.releases import write_csv


@pytest.fixture(scope="module")
def solved_puzzles(small_release):
    table = pq.read_table(small_release / "data/test.parquet")
    return list(zip(table["puzzle"].to_pylist(), table["solution"].to_pylist(), strict=True))


@pytest.fixture
def score_records(small_release, tmp_path):
    """Write records to a file, in the format of its name, and return its run on the test split."""

    def write_and_score(records, name="predictions.jsonl", **options):
        with (tmp_path / name).open("w", newline="") as file:
            if name.endswith(".csv"):
                csv.writer(file, delimiter=";").writerows([records[0], *(record.values() for record in records)])
            else:
                file.write("\n".join(map(json.dumps, records)))
        return score(tmp_path / name, **{"split": "test", "data": small_release} | options, runs_dir=tmp_path / "runs")

    return write_and_score


RECORD_FORMATS = {
    "spaced.jsonl": lambda row: {"label": " ".join(row["solution"]), "predict": " ".join(row["board"])},
    "lists.jsonl": lambda row: {"puzzle": row["puzzle"], "prediction": list(map(int, row["board"]))},
    "table.csv": lambda row: {"Question": row["puzzle"].replace("0", "."), "Board": row["board"]},
    "labels.csv": lambda row: {"label": row["solution"], "predict": row["board"]},
}


@pytest.mark.parametrize("name", RECORD_FORMATS)
def test_boards_get_the_same_metrics_as_in_eval(score_records, small_release, tmp_path, name):
    (evaluated,) = evaluate("test", small_release, runs_dir=tmp_path / "runs", policy="oracle-1", budget=20)
    run = score_records([RECORD_FORMATS[name](row) for row in reversed(evaluated.answers().to_pylist())], name)
    assert 0 < run.scores["overall"]["solved"] < 1
    for grouping in ("buckets", "subranges", "distributions"):
        for group, metrics in run.scores[grouping].items():
            expected = evaluated.scores[grouping][group]
            for metric in ("solved", "cell_accuracy"):
                assert metrics[metric] == expected[metric]
                assert metrics["intervals"][metric] == expected["intervals"][metric]


def test_echoing_the_puzzle_scores_zero(sdlm, solved_puzzles, small_release, tmp_path):
    write_csv(tmp_path / "echo.csv", [{"puzzle": puzzle, "prediction": puzzle} for puzzle, _ in solved_puzzles])
    (run,) = json.loads(sdlm("score", "echo.csv", "--split", "test", "--data", small_release, "--json").stdout)["runs"]
    assert [run["overall"][metric] for metric in ("n", "solved", "cell_accuracy")] == [400, 0, 0]
    assert run["standing"] == {"selected": False, "configurations_seen": 1}


def test_valid_grid_that_drops_the_clues_is_unsolved(score_records, solved_puzzles):
    _, first_solution = solved_puzzles[0]
    run = score_records([{"puzzle": puzzle, "predict": first_solution} for puzzle, _ in solved_puzzles])
    assert run.scores["overall"]["solved"] == 1 / 400


def test_missing_and_unparsable_boards_are_unsolved_and_counted(score_records, solved_puzzles, capsys):
    records = [{"puzzle": puzzle, "predict": solution} for puzzle, solution in solved_puzzles[:103]]
    records[0]["predict"], records[1]["predict"] = "not a board", None
    records[2]["predict"] += "1"
    run = score_records([*records, records[5], {"puzzle": "0" * 81, "predict": ""}])
    notices = capsys.readouterr().err
    assert run.scores["overall"]["solved"] == 100 / 400
    assert "297 missing, 3 unparsable" in notices
    assert (run.scores["overall"]["missing"], run.scores["overall"]["unparsable"]) == (297 / 400, 3 / 400)
    assert "were not scored: 1" in notices


def test_ledger_counts_distinct_predictions_and_not_files(score_records, solved_puzzles):
    records = [{"puzzle": puzzle, "predict": solution} for puzzle, solution in solved_puzzles]
    runs = [score_records(records), score_records(records[::-1], "reversed.csv", limit=10), score_records(records[1:])]
    assert [run.record.ledger_status.configurations_seen for run in runs] == [1, 1, 2]


def test_invalid_files_are_rejected(score_records, solved_puzzles):
    puzzle, solution = solved_puzzles[0]
    for records, message in [
        ([{"puzzle": puzzle, "solution": solution}], "no column named prediction.*'solution'.*--prediction-column"),
        ([{"predict": solution}], "one named puzzle"),
        ([{"puzzle": p, "predict": board} for p, board in [(puzzle, puzzle), *solved_puzzles]], "from 1 to 2 boards"),
        ([{"puzzle": "0" * 81, "predict": solution}], "Check --split"),
        ([{"puzzle": puzzle[1:], "predict": solution}], "row 0 .* no puzzle"),
        ([{"puzzle": puzzle, "predict": "7.89251E+80"}], "a spreadsheet"),
        ([{"puzzle": puzzle, "predict": float(solution)}], "as numbers"),
        ([], "no predictions"),
    ]:
        with pytest.raises(InputError, match=message):
            score_records(records)


def to_numbers(grid, offset):
    return [int(cell) + offset for cell in grid]


@pytest.mark.parametrize("first_digit", [0, 2, 5])
@pytest.mark.parametrize("convert", [list, lambda numbers: " ".join(map(str, numbers))], ids=["lists", "text"])
def test_offset_boards_are_an_error_until_the_first_digit_is_given(score_records, solved_puzzles, first_digit, convert):
    records = [{"puzzle": p, "prediction": convert(to_numbers(s, first_digit - 1))} for p, s in solved_puzzles]
    with pytest.raises(InputError, match=f"Pass --first-digit {first_digit}"):
        score_records(records)
    assert score_records(records, first_digit=first_digit).scores["overall"]["solved"] == 1
    assert score_records(records, first_digit=1).scores["overall"]["solved"] == 0


def test_a_board_column_that_holds_the_puzzle_is_scored_only_if_named(score_records, solved_puzzles):
    records = [{"board": puzzle, "solution": solution} for puzzle, solution in solved_puzzles]
    with pytest.raises(InputError, match=r"holds the puzzles.*--prediction-column"):
        score_records(records)
    assert score_records(records, prediction_column="board").scores["overall"]["solved"] == 0


def test_one_of_several_replies_can_be_selected_by_index(score_records, solved_puzzles):
    records = [{"doc": {"grid": p}, "replies": [f"It is {p}", f"It is {s}."]} for p, s in solved_puzzles]
    assert (
        score_records(records, puzzle_column="doc.grid", prediction_column="replies").scores["overall"]["solved"] == 0.5
    )
    for index, expected in [(0, 0), (1, 1), (-1, 1), (2, 0)]:
        run = score_records(records, puzzle_column="doc.grid", prediction_column=f"replies.{index}")
        assert run.scores["overall"]["solved"] == expected


def test_the_digest_covers_the_boards_as_written(score_records, solved_puzzles):
    """The digest is a ledger key."""
    texts = sorted((puzzle, str(to_numbers(solution, 0))) for puzzle, solution in solved_puzzles)
    run = score_records(
        [{"puzzle": puzzle, "prediction": to_numbers(solution, 0)} for puzzle, solution in solved_puzzles]
    )
    digest = hashlib.sha256(json.dumps(texts).encode()).hexdigest()
    assert run.record.settings == {"policy": "predictions", "predictions": digest}


def test_puzzles_that_share_a_solution_take_its_boards_in_order(score_records, solved_puzzles, tmp_path):
    solution = solved_puzzles[0][1]
    blanks = list(itertools.combinations(range(81), 3))[:20_000]
    puzzles = ["".join("0" if cell in cells else solution[cell] for cell in range(81)) for cells in blanks]
    (tmp_path / "data.txt").write_text("\n".join(puzzles))
    records = [{"label": solution, "predict": solution if index % 4 else "none"} for index in range(len(puzzles))]
    answers = score_records(records, data=tmp_path / "data.txt", split=None).answers()
    assert answers["text"].to_pylist() == [record["predict"] for record in records]


def test_equal_boards_under_two_names_are_two_runs(score_records, solved_puzzles, tmp_path):
    records = [{"puzzle": puzzle, "predict": solution} for puzzle, solution in solved_puzzles]
    for name in ("alpha.jsonl", "beta.jsonl"):
        score_records(records, name)
    (ranking,) = json.loads(report(tmp_path / "runs", output=tmp_path / "report.json").read_text())["rankings"]
    assert [row["policy"] for row in ranking["leaderboard"]] == ["alpha.jsonl", "beta.jsonl"]
