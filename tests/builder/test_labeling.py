import csv
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from sdlm.builder import label
from sdlm.builder.labeling import LABEL_COLUMNS, write_labels
from sdlm.errors import InputError

LOOKAHEAD_VECTORS = Path(__file__).parents[1] / "vectors/lookahead.csv"


def test_labels_match_the_release_columns(small_release):
    split = small_release / "data/test.parquet"
    shared_columns = [name for name in LABEL_COLUMNS if name != "solutions"]
    assert label(split).select(shared_columns).to_pylist() == pq.read_table(split, columns=shared_columns).to_pylist()


def test_stage_columns_match_the_test_vectors(sdlm):
    expected = list(csv.DictReader(LOOKAHEAD_VECTORS.read_text().splitlines()))
    grids = "\n".join(row.pop("grid") for row in expected)
    lines = sdlm("label", "-", "--stage", 3, "--stage", 1, "--stage", 2, input=grids).stdout.splitlines()
    assert lines[0] == ",".join([*LABEL_COLUMNS, "stage1", "stage2", "stage3"])
    assert [{name: row[name] for name in expected[0]} for row in csv.DictReader(lines)] == expected


def test_columns_that_need_a_unique_solution_are_null(tmp_path):
    (tmp_path / "non_unique.txt").write_text(f"{'0' * 81}\n{'11':.<81}\n")
    rows = label(tmp_path / "non_unique.txt").to_pylist()
    assert [(row["solutions"], row["clues"]) for row in rows] == [(2, 0), (0, 2)]
    for row in rows:
        assert [name for name in row if row[name] is None] == ["solution", "rating", "mean_rating", "solution_class_id"]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.jsonl", "out.parquet", "out.parquet.zst"])
def test_output_round_trips_in_every_format(small_release, tmp_path, name):
    split = small_release / "data/validation.parquet"
    write_labels(split, [1], tmp_path / name, overwrite=False)
    assert label(tmp_path / name) == label(split)


def test_unparsable_row_is_reported_and_leaves_no_output(tmp_path):
    (tmp_path / "in.csv").write_text(f"puzzle\n{'.' * 81}\n{'.' * 80}\n")
    with pytest.raises(InputError, match=r"in.csv: row 1 \(from 0\) has no puzzle of 81 cells"):
        write_labels(tmp_path / "in.csv", [], tmp_path / "out.csv", overwrite=False)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize(
    ("name", "overwrite", "cause"),
    [
        ("in.csv", True, "also an input"),
        ("link.csv", True, "also an input"),
        ("old.csv", False, "--overwrite"),
        ("new.xlsx", False, "no format"),
        ("absent/new.csv", False, "existing directory"),
    ],
)
def test_invalid_output_path_overwrites_nothing(tmp_path, name, overwrite, cause):
    for file in ("in.csv", "old.csv"):
        (tmp_path / file).write_text("." * 81)
    (tmp_path / "link.csv").symlink_to("in.csv")
    with pytest.raises(InputError, match=cause):
        write_labels(tmp_path / "in.csv", [], tmp_path / name, overwrite)
    assert {path.read_text() for path in tmp_path.iterdir()} == {"." * 81}
