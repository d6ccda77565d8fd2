"""A row's bucket must agree with its real difficulty, whatever the source claims."""

import shutil
from collections import Counter

import pytest

from sdlm.builder import build
from sdlm.builder.sources.upstream import UPSTREAM
from sdlm.errors import InputError
from sdlm.verifier import verify
from tests.releases import read_excluded_rows, read_release_rows, write_csv

# The content hashes that the first release of sdlm gives for upstream-sample with the small protocol and seed 0.
UPSTREAM_SAMPLE_HASH_PREFIXES = {
    "train": "5aa441416dc9",
    "validation": "1920c6df1a85",
    "test": "89efa6df6072",
    "test_ood_confirm": "c17d3445748b",
}


@pytest.fixture
def unused_rows(source_rows, small_release):
    """The source's rated rows that the small release does not use, with their side and integer rating."""
    used_puzzles = {row["puzzle"] for row in read_release_rows(small_release)}
    return [
        {"puzzle": row["puzzle"], "side": side, "rating": int(float(row["rating"]))}
        for side, rows in source_rows.items()
        for row in rows
        if row["rating"] and row["puzzle"] not in used_puzzles
    ]


def build_and_verify(source, tmp_path):
    release = build(0, source, tmp_path / "release", "small").path
    assert verify(release).ok
    return release


def test_unrated_rows_are_bucketed_by_their_computed_rating(source, unused_rows, tmp_path):
    (source / "more_train.txt").write_text("".join(f"{row['puzzle']}\n" for row in unused_rows))
    release = build_and_verify(source, tmp_path)
    added_rows = [row for row in read_release_rows(release) if row["source_file"] == "more_train.txt"]
    assert {row["difficulty_bucket"] for row in added_rows} == {"original", "r1_4"}
    for row in added_rows:
        assert row["official_rating"] is None
        assert row["difficulty_subbucket"] == (f"r{row['rating']}" if row["rating"] else "original")


@pytest.mark.parametrize("claimed_rating", [0, 4])
def test_false_rating_never_brings_a_hard_puzzle_into_training(source, unused_rows, claimed_rating, tmp_path):
    hard_rows = [{"puzzle": row["puzzle"], "rating": claimed_rating} for row in unused_rows if row["rating"] >= 5]
    write_csv(source / "more_train.csv", hard_rows)
    release = build_and_verify(source, tmp_path)
    assert max(row["rating"] for split in ("train", "validation") for row in read_release_rows(release, split)) == 4
    assert Counter(line["reason"] for line in read_excluded_rows(release))["rating_mismatch"] == len(hard_rows)


def test_test_split_tolerates_one_percent_of_mismatched_ratings(source, unused_rows, tmp_path):
    hard_rows = [{"puzzle": row["puzzle"], "rating": 0} for row in unused_rows if row["rating"] >= 5]
    write_csv(source / "more_test.csv", hard_rows)
    release = build_and_verify(source, tmp_path)
    assert sum(row["rating"] > 0 for row in read_release_rows(release, "test") if row["difficulty_bucket"] == "r0") == 2


def test_row_that_a_later_group_accepts_is_not_listed_as_excluded(source, unused_rows, tmp_path):
    easy_rows = [{"puzzle": row["puzzle"], "rating": 5} for row in unused_rows if row["rating"] < 5]
    write_csv(source / "more_test.csv", easy_rows)
    release = build_and_verify(source, tmp_path)
    selected, listed = (
        {row["source_row_index"] for row in rows if row["source_file"] == "more_test.csv"}
        for rows in (read_release_rows(release), read_excluded_rows(release))
    )
    assert len(selected) == 3 and listed and not selected & listed


def test_upstream_files_keep_their_few_mismatched_training_rows(source, unused_rows, tmp_path, monkeypatch):
    write_csv(
        source / "more_train.csv", [{"puzzle": row["puzzle"], "rating": 4} for row in unused_rows if row["rating"] >= 5]
    )
    row_counts = {path.name: len(path.read_text().splitlines()) - 1 for path in source.glob("*.csv")}
    monkeypatch.setitem(vars(UPSTREAM), "rows", row_counts)
    release = build(0, source, tmp_path / "release", "small").path
    assert sum(row["rating"] >= 5 for row in read_release_rows(release, "train")) == 1 + 512 // 100


def test_real_hard_puzzles_without_ratings_stay_out_of_training(real_data, tmp_path):
    source = shutil.copytree(real_data / "upstream-sample", tmp_path / "source", copy_function=shutil.copyfile)
    source.chmod(0o755)
    lines = (real_data / "sudoku/forum_hardest_11plus.txt").read_text().splitlines(keepends=True)
    (source / "more_train.txt").write_text("".join(lines[:3000]))
    training_rows = read_release_rows(build_and_verify(source, tmp_path), "train")
    assert {row["rating"] for row in training_rows if row["difficulty_bucket"] == "original"} == {0}
    assert max(row["rating"] for row in training_rows) == 4


def test_upstream_sample_keeps_its_rows(real_data, tmp_path):
    splits = build(0, real_data / "upstream-sample", tmp_path / "release", "small").manifest["splits"]
    assert {name: split["content_sha256"][:12] for name, split in splits.items()} == UPSTREAM_SAMPLE_HASH_PREFIXES


def test_unrated_source_cannot_fill_both_buckets_of_rating_zero(source, source_rows, tmp_path):
    for side, rows in source_rows.items():
        write_csv(source / f"{side}.csv", [{"puzzle": row["puzzle"]} for row in rows])
    with pytest.raises(InputError, match=r"test needs r0\..* without an unrated bucket"):
        build(0, source, tmp_path / "release", "small")
