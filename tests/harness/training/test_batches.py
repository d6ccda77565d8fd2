import subprocess
import sys
from itertools import islice

import numpy as np
import pyarrow.parquet as pq
import pytest

from sdlm import sudoku
from sdlm.errors import InputError
from sdlm.harness.training import batches as batches_module
from sdlm.harness.training import iterate_batches
from sdlm.harness.training.data import TrainingPuzzles
from sdlm.sudoku.rng import create_keys
from sdlm.sudoku.text import parse_grids


@pytest.fixture
def take_batches(small_release):
    """Return the first batches as one array: step, puzzles or solutions, row, cell."""
    return lambda step_count, *arguments, **keywords: np.array(
        list(islice(iterate_batches(small_release, *arguments, **keywords), step_count))
    )


def test_batches_are_symmetries_of_train_rows_with_train_ratings(small_release):
    puzzles, solutions = next(iterate_batches(small_release, 20_000))
    train = parse_grids(pq.read_table(small_release / "data/train.parquet")["puzzle"])[0]
    assert (puzzles.shape, puzzles.dtype, solutions.dtype) == ((20_000, 81), np.uint8, np.uint8)
    assert sudoku.solves(puzzles, solutions).all() and set(sudoku.rate(puzzles)) == {0, 1, 2, 3, 4}
    assert set(map(bytes, sudoku.canonical(puzzles))) == set(map(bytes, sudoku.canonical(train)))
    assert len(np.unique(puzzles, axis=0)) > 19_000
    assert set(map(bytes, next(iterate_batches(small_release, 500, augment=False)).puzzles)) <= set(map(bytes, train))


def test_augmentation_equals_the_reference_that_uses_transform_grids(small_release):
    pool, keys = TrainingPuzzles.from_release(small_release), create_keys("test", range(10_000))
    originals = pool.sample_puzzles(keys, augment=False)
    transformed = [sudoku.transform_grids(grids, keys) for grids in originals]
    is_allowed = sudoku.rate(transformed[0]) <= 4
    assert not is_allowed.all()
    assert np.array_equal(pool.sample_puzzles(keys, True), np.where(is_allowed[:, None], transformed, originals))


def test_batches_depend_only_on_seed_and_step(take_batches, monkeypatch):
    expected = take_batches(6, 8, seed=1)
    assert len(np.unique(expected[:, 0].reshape(-1, 81), axis=0)) == 48
    assert not np.array_equal(take_batches(6, 8, seed=2), expected)
    monkeypatch.setattr(batches_module, "BLOCK_ROWS", 16)
    assert np.array_equal(take_batches(5, 8, seed=np.int64(1), start_step=1), expected[1:])


def test_shards_are_the_parts_of_the_larger_batch(take_batches):
    shards = [take_batches(4, 5, seed=3, shard=f"{index}/3") for index in range(3)]
    assert np.array_equal(np.concatenate(shards, axis=2), take_batches(4, 15, seed=3))


@pytest.mark.parametrize(
    "keywords",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"batch_size": 10**9},
        {"seed": None},
        {"sead": 1},
        {"start_step": -1},
        {"shard": "2/2"},
    ],
)
def test_bad_argument_is_refused_by_the_call(small_release, keywords):
    with pytest.raises(InputError, match=next(iter(keywords))):
        iterate_batches(small_release, **keywords)


def test_single_file_is_refused(small_release):
    with pytest.raises(InputError, match="could be a test split"):
        iterate_batches(small_release / "data/test.parquet")


def test_batches_and_records_do_not_import_torch(small_release, tmp_path):
    source = """
import sys
from sdlm.harness.training import iterate_batches, record_training
next(iterate_batches(sys.argv[1]))
record_training(sys.argv[2], sys.argv[1], seed=0, recipe="empty")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", source, small_release, tmp_path], check=True)
