import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from sdlm import sudoku
from sdlm.errors import InputError
from sdlm.harness.models.checkpoints import read_checkpoint_record
from sdlm.harness.training.data import TrainingPuzzles
from sdlm.puzzles.writing import compute_content_hash
from sdlm.release import read_manifest
from sdlm.sudoku.rng import create_keys
from tests.harness.training.short_runs import run_training


@pytest.fixture
def release_copy(small_release, tmp_path):
    return shutil.copytree(small_release, tmp_path / "release")


def read_split(release, split):
    return pq.read_table(release / f"data/{split}.parquet")


def replace_train_puzzles(release, rows):
    """Replace the first puzzles of `train` with those of `rows`, keeping its other columns and a matching manifest."""
    table, manifest_path = read_split(release, "train"), release / "metadata/manifest.json"
    for name in ("puzzle", "solution"):
        column = pa.chunked_array([*rows[name].chunks, *table[name][len(rows) :].chunks])
        table = table.set_column(table.column_names.index(name), name, column)
    pq.write_table(table, release / "data/train.parquet")
    old_hash = read_manifest(release)["splits"]["train"]["content_sha256"]
    manifest_path.write_text(manifest_path.read_text().replace(old_hash, compute_content_hash(table)))


def read_hard_rows(release, row_count):
    return read_split(release, "test_ood_confirm").filter(pc.field("rating") >= 5)[:row_count]


def test_augmentation_stays_within_the_training_ratings_and_the_pool(small_release):
    data, keys = TrainingPuzzles.from_release(small_release), create_keys("test", range(5000))
    (puzzles, solutions), (originals, _) = data.sample_puzzles(keys, True), data.sample_puzzles(keys, False)
    assert sudoku.rate(sudoku.transform_grids(originals, keys)).max() >= 5 > sudoku.rate(puzzles).max()
    assert sudoku.solves(puzzles, solutions).all() and (puzzles != originals).any(axis=1).mean() > 0.9
    assert len(np.unique(sudoku.canonical(data.sample_puzzles(keys, True, pool_size=7)[0]), axis=0)) == 7


@pytest.mark.parametrize("has_manifest", [True, False])
def test_test_split_stored_as_train_is_refused(release_copy, has_manifest):
    shutil.copy(release_copy / "data/test.parquet", release_copy / "data/train.parquet")
    if not has_manifest:
        shutil.rmtree(release_copy / "metadata")
    with pytest.raises(InputError, match="of test, not train"):
        TrainingPuzzles.from_release(release_copy)


def test_standard_input_is_refused():
    with pytest.raises(InputError, match="could be a test split"):
        TrainingPuzzles.from_release("-")


def test_hard_puzzles_with_low_claimed_ratings_are_refused(release_copy):
    """A release's manifest does not cover its ratings, and version 1 releases were built without checking them."""
    train = read_split(release_copy, "train")
    pq.write_table(train.sort_by([("official_rating", "descending")]), release_copy / "data/train.parquet")
    replace_train_puzzles(release_copy, read_hard_rows(release_copy, 6))
    assert TrainingPuzzles.from_release(release_copy).ratings == [0, 1, 2, 3, 4]  # as many as real ratings explain
    replace_train_puzzles(release_copy, read_hard_rows(release_copy, 7))
    with pytest.raises(InputError, match="claims ratings up to 4, but 7 of its puzzles rate higher"):
        TrainingPuzzles.from_release(release_copy)


def test_checkpoint_records_the_computed_ratings_of_unrated_puzzles(release_copy, tmp_path):
    train, hard_rows = read_split(release_copy, "train"), read_hard_rows(release_copy, 10)
    unrated_first = train.take(np.argsort(train["official_rating"].is_valid().to_numpy(), kind="stable"))
    pq.write_table(unrated_first, release_copy / "data/train.parquet")
    replace_train_puzzles(release_copy, hard_rows)
    checkpoint = run_training("diffusion", release_copy, tmp_path, max_steps=1).checkpoint
    assert read_checkpoint_record(checkpoint).training["ratings"] == sorted(
        {*range(5), *hard_rows["rating"].to_pylist()}
    )


def test_validation_excludes_rows_that_are_also_in_train(release_copy, tmp_path):
    validation = read_split(release_copy, "validation")
    replace_train_puzzles(release_copy, validation[:50])
    result = run_training("diffusion", release_copy, tmp_path, max_steps=1, validation_rows=len(validation))
    assert result.history[-1].scores["solved"].row_count == len(validation) - 50
