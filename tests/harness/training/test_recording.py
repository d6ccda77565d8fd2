import numpy as np
import pyarrow.parquet as pq
import pytest

from sdlm.errors import InputError
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.models.checkpoints import CheckpointRecord, find_checkpoints, read_provenance, write_checkpoint_record
from sdlm.harness.training import record_training


@pytest.fixture(params=["model.pt", "model/weights.bin"], ids=["file", "directory"])
def weights_path(request, tmp_path):
    path = tmp_path / request.param
    path.parent.mkdir(exist_ok=True)
    path.write_text("weights")
    return path


@pytest.fixture
def checkpoint(weights_path):
    return weights_path if weights_path.suffix == ".pt" else weights_path.parent


def test_record_has_the_seed_ratings_and_class_ids(checkpoint, small_release):
    assert read_provenance(checkpoint) == ({}, None)
    assert record_training(checkpoint, small_release, seed=np.int64(3), recipe="mlp", step=10).is_file()
    training, trained_on = read_provenance(checkpoint)
    assert (training["seed"], training["step"], training["ratings"]) == (3, 10, [0, 1, 2, 3, 4])
    assert np.array_equal(trained_on, load_dataset(small_release, "train").compute_class_ids())


def test_recipe_hash_depends_on_recipe_and_data_but_not_on_seed(tmp_path, small_release):
    def get_recipe_hash(data, seed, recipe):
        record_training(tmp_path, data, seed=seed, recipe=recipe)
        return read_provenance(tmp_path).training["recipe"]

    expected = get_recipe_hash(small_release, 0, {"width": 8, "depth": 2})
    assert get_recipe_hash([small_release], 1, {"depth": 2, "width": 8}) == expected
    assert get_recipe_hash(small_release, 0, {"width": 9, "depth": 2}) != expected
    assert get_recipe_hash(small_release / "data/validation.parquet", 0, {"width": 8, "depth": 2}) != expected


def test_several_sources_are_combined(tmp_path, small_release):
    test_path = small_release / "data/test.parquet"
    record_training(tmp_path, [small_release, test_path], seed=0, recipe="mlp")
    training, trained_on = read_provenance(tmp_path)
    row_counts = [len(pq.read_table(small_release / f"data/{split}.parquet")) for split in ("train", "test")]
    assert (len(trained_on), max(training["ratings"])) == (sum(row_counts), 19)


def test_record_of_replaced_weights_is_refused(checkpoint, weights_path, small_release):
    record_training(checkpoint, small_release, seed=0, recipe="mlp")
    weights_path.with_name("notes.txt").write_text("a file that is added later")
    assert read_provenance(checkpoint).training["seed"] == 0
    weights_path.write_text("other weights")
    with pytest.raises(InputError, match=f"{weights_path.name} has changed since"):
        read_provenance(checkpoint)


def test_record_without_its_class_ids_is_refused(checkpoint, small_release):
    record_training(checkpoint, small_release, seed=0, recipe="mlp").with_suffix(".npy").unlink()
    with pytest.raises(InputError, match="leaks cannot be ruled out"):
        read_provenance(checkpoint)


def test_symlink_has_the_record_of_its_target(checkpoint, small_release, tmp_path):
    record_training(checkpoint, small_release, seed=7, recipe="mlp")
    (tmp_path / "best").symlink_to(checkpoint)
    assert read_provenance(tmp_path / "best").training["seed"] == 7


def test_recorded_directories_are_found_as_checkpoints(tmp_path, small_release):
    directories = [tmp_path / f"seed-{seed}" for seed in range(2)]
    for seed, directory in enumerate(directories):
        directory.mkdir()
        record_training(directory, small_release, seed=seed, recipe="mlp")
    assert find_checkpoints(str(tmp_path)) == list(map(str, directories))


def test_bad_arguments_are_refused(tmp_path, small_release):
    arguments = {"checkpoint": tmp_path, "data": small_release, "seed": 0, "recipe": "mlp"}
    for changes, message in [
        ({"checkpoint": tmp_path / "unsaved.pt"}, "Save the checkpoint before"),
        ({"seed": "0"}, "`seed` must be an integer"),
        ({"recipe": {"path": tmp_path}}, "`recipe` must be a JSON value"),
        ({"given_constraints": "no"}, "must be True, False or None"),
        ({"data": []}, "`data` is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            record_training(**arguments | changes)
    assert not any(tmp_path.iterdir())
    write_checkpoint_record(tmp_path, CheckpointRecord("diffusion", {}, {"seed": 5}), np.zeros((1, 32), np.uint8))
    with pytest.raises(InputError, match="that sdlm trained"):
        record_training(**arguments)
    assert read_provenance(tmp_path).training == {"seed": 5}
