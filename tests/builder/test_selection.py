import json

import numpy as np
import pytest

from sdlm import sudoku
from sdlm.builder import build
from sdlm.builder.selection import apportion_quota
from sdlm.errors import InputError
from sdlm.sudoku.overlap import LEVELS
from sdlm.verifier import verify
from tests import reference
from tests.releases import read_excluded_rows, read_release_rows, write_csv


def build_and_verify(source, tmp_path, protocol="small"):
    built = build(0, source, tmp_path / "release", protocol)
    assert verify(built.path).ok
    return built


def write_protocol(tmp_path, text):
    (tmp_path / "custom.toml").write_text(text)
    return tmp_path / "custom.toml"


def create_duplicate(level, row):
    puzzle, solution = reference.parse_grids([row["puzzle"], row["solution"]])
    if level == "solution_grid":
        puzzle[puzzle.argmin()] = solution[puzzle.argmin()]
    transform = {"exact": lambda grid: grid, "digit_renamed": lambda grid: (10 - grid) % 10}.get(
        level, lambda grid: reference.apply_random_symmetry(grid, 1)
    )
    return {
        "puzzle": reference.format_grid(transform(puzzle)),
        "solution": reference.format_grid(transform(solution)),
        "rating": 0,
    }


def test_duplicates_of_test_rows_are_excluded_and_listed_in_the_audit(source, small_release, tmp_path):
    targets = read_release_rows(small_release, "test")[:40] + read_release_rows(small_release, "test_ood_confirm")[:40]
    duplicates = [create_duplicate(LEVELS[index % 4], row) for index, row in enumerate(targets)]
    write_csv(source / "duplicates_train.csv", duplicates)
    built = build_and_verify(source, tmp_path)
    assert {row["source_file"] for row in read_release_rows(built.path)} == {"train.csv", "test.csv"}
    examples = json.loads((built.path / "metadata/audit.json").read_text())["exclusions"]["overlap"]["examples"]
    assert examples == read_excluded_rows(built.path)
    assert [
        (example["source_row_index"], example["level"], example["kept_split"], example["kept_row_index"])
        for example in examples
    ] == [
        (index, LEVELS[index % 4], row["release_split"], row["source_row_index"]) for index, row in enumerate(targets)
    ]


def test_invalid_rows_are_listed_and_out_of_scope_rows_are_counted(source, source_rows, tmp_path):
    valid_row, other_row = source_rows["train"][:2]
    cases = {
        "puzzle_format": {"puzzle": valid_row["puzzle"][:80] + "x"},
        "solution_format": {"solution": valid_row["puzzle"]},
        "rating_format": {"rating": "hard_rows"},
        "clue_mismatch": {"solution": other_row["solution"]},
        "invalid_solution": {"solution": valid_row["puzzle"].replace("0", "1")},
        "no_solution": {"puzzle": "11" + "0" * 79, "solution": ""},
        "other_rating_type": {"rating": "1", "rating_type": "sukaku_explainer"},
        "no_bucket": {"rating": "20"},
        "no_side": {"split": "dev"},
    }
    write_csv(source / "train.csv", [valid_row | override for override in cases.values()] + source_rows["train"])
    built = build_and_verify(source, tmp_path)
    assert {reason: summary["rows"] for reason, summary in built.audit["exclusions"].items()} == dict.fromkeys(cases, 1)
    assert [(row["source_row_index"], row["reason"]) for row in read_excluded_rows(built.path)] == list(
        enumerate(cases)
    )[:6]


def test_file_with_a_majority_of_invalid_rows_is_an_error(source, source_rows, tmp_path):
    valid_row, other_row = source_rows["train"][:2]
    write_csv(source / "more_train.csv", [valid_row, *[valid_row | {"solution": other_row["solution"]}] * 2])
    with pytest.raises(InputError, match=r"more_train.csv: 2 of its 3 rows are invalid.*clue_mismatch, first in row 1"):
        build(0, source, tmp_path / "release", "small")


@pytest.mark.parametrize(("name", "cause"), [("latest.csv", "neither"), ("train_and_test.csv", "both")])
def test_row_without_a_side_is_an_error(source, source_rows, tmp_path, name, cause):
    write_csv(source / name, source_rows["train"][:3])
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        build(0, source, tmp_path / "release", "small")


def test_split_column_and_missing_solutions_give_the_same_rows(source_rows, small_release, tmp_path):
    (tmp_path / "source").mkdir()
    rows = [row | {"split": side.upper(), "solution": ""} for side in source_rows for row in source_rows[side]]
    write_csv(tmp_path / "source/all.csv", rows)
    actual_rows = read_release_rows(build_and_verify(tmp_path / "source", tmp_path).path)
    assert [(row["puzzle"], row["solution"]) for row in actual_rows] == [
        (row["puzzle"], row["solution"]) for row in read_release_rows(small_release)
    ]


def test_skipped_rows_use_no_quota_and_other_strata_fill_the_shortfall(source_rows, tmp_path):
    easy_rows = [row | {"rating": 0} for row in source_rows["train"] if not row["rating"]]
    ambiguous_rows = [row | {"puzzle": "0" * 27 + row["solution"][27:], "source": "a"} for row in easy_rows[:10]]
    repeated_rows = [easy_rows[10] | {"source": "b"}] * 10
    (tmp_path / "source").mkdir()
    write_csv(tmp_path / "source/train.csv", ambiguous_rows + repeated_rows + easy_rows[20:40])
    protocol = write_protocol(tmp_path, "buckets.r0 = [0, 1]\nsplits.train.r0 = 20")
    built = build_and_verify(tmp_path / "source", tmp_path, protocol)
    assert {reason: summary["rows"] for reason, summary in built.audit["exclusions"].items()} == {
        "overlap": 9,
        "several_solutions": 10,
    }
    assert built.audit["groups"][0]["outside_strata"] == 9
    assert [row["source_row_index"] for row in read_release_rows(built.path) if row["source_collection"] == "b"] == [10]
    with pytest.raises(InputError, match=r"needs 22 rows of r0.* has 40, but only 21"):
        build(
            0,
            tmp_path / "source",
            tmp_path / "more",
            write_protocol(tmp_path, protocol.read_text().replace("20", "22")),
        )


def test_strict_skips_rows_whose_mean_rating_crosses_the_boundary(source, source_rows, tmp_path):
    # Under another symmetry, some hard puzzles have a rating below 5, which puts these unrated rows in r1_4.
    hard_rows = [create_duplicate("symmetry", row) | {"rating": ""} for row in source_rows["test"][-200:]]
    write_csv(source / "train.csv", source_rows["train"] + hard_rows)
    text = "buckets.r1_4 = [1, 5]\nsplits.train.r1_4 = 300\n"
    assert (
        max(
            row["mean_rating"]
            for row in read_release_rows(build_and_verify(source, tmp_path, write_protocol(tmp_path, text)).path)
        )
        >= 5
    )
    strict = build_and_verify(source, tmp_path, write_protocol(tmp_path, text + "mean_rating_boundary = 5")).path
    assert sudoku.mean_rating(reference.parse_grids(row["puzzle"] for row in read_release_rows(strict))).max() < 5
    assert {row["reason"] for row in read_excluded_rows(strict)} == {"mean_rating"}


def test_quota_is_apportioned_by_largest_remainder_then_lowest_index():
    assert apportion_quota(4, np.array([1, 1, 1])).tolist() == [2, 1, 1]
    assert apportion_quota(10, np.array([14, 27, 59])).tolist() == [1, 3, 6]
