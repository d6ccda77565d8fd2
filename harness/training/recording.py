"""`record_training`: what a user's own checkpoint was trained on, stored beside it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sdlm.errors import InputError
from sdlm.keywords import reject_unknown_keywords

from ..api.spec import TrainingMetadata, hash_json
from ..datasets.dataset import Dataset
from ..datasets.loading import load_dataset
from ..models.checkpoints import read_checkpoint_record, write_external_record
from .batches import MAX_SEED, MAX_STEP, validate_integer
from .data import list_ratings

type DataSource = str | Path


@reject_unknown_keywords
def record_training(
    checkpoint: str | Path,
    data: DataSource | Sequence[DataSource] = "release",
    *,
    seed: int,
    recipe: object,
    step: int | None = None,
    given_constraints: bool | None = None,
) -> Path:
    """Record that the saved file or directory `checkpoint` was trained on `data` with `seed`. Return the record's path.

    `data` is a release, which stands for its `train` split, or a puzzle file, or a list of them. `recipe` is any JSON
    value that is equal for runs that differ only in `seed`, such as a name or a dict of hyperparameters. Checkpoints
    with equal `data`, `recipe` and `step` are pooled as seeds. `given_constraints` tells tables whether the model's
    architecture has Sudoku's rows, columns and boxes built in.
    """
    checkpoint = Path(checkpoint)
    if not checkpoint.exists():
        raise InputError(f"{checkpoint} does not exist. Save the checkpoint before calling `record_training`.")
    if read_checkpoint_record(checkpoint):
        raise InputError(f"{checkpoint} has the record of a checkpoint that sdlm trained. Save to another directory.")
    training: TrainingMetadata = {"seed": validate_integer("seed", seed, 0, MAX_SEED)}
    if step is not None:
        training["step"] = validate_integer("step", step, 0, MAX_STEP)
    if given_constraints is not None:
        if not isinstance(given_constraints, bool):
            raise InputError(f"`given_constraints` must be True, False or None, not {given_constraints!r}.")
        training["given_constraints"] = given_constraints
    try:
        recipe_hash = hash_json(recipe)
    except (TypeError, ValueError) as error:
        raise InputError(f"`recipe` must be a JSON value, such as a name or a dict: {error}.") from error
    datasets = [load_training_rows(source) for source in ([data] if isinstance(data, str | Path) else data)]
    if not datasets:
        raise InputError("`data` is empty. Name the release or the puzzle files that the checkpoint was trained on.")
    content_hashes = sorted({dataset.content_hash for dataset in datasets})
    training |= {
        "data": {"train": ",".join(content_hashes)},
        "ratings": sorted({rating for dataset in datasets for rating in list_ratings(dataset)}),
        "recipe": hash_json([recipe_hash, content_hashes]),
    }
    trained_on = np.concatenate([dataset.compute_class_ids() for dataset in datasets])
    return write_external_record(checkpoint, training, trained_on)


def load_training_rows(source: DataSource) -> Dataset:
    """Return every row of the puzzle file `source`, or the `train` split of any other `source`."""
    dataset = load_dataset(source, None if Path(source).is_file() else "train")
    if dataset.input_kind != "puzzle":
        raise InputError(f"{source} has SAT formulas, not puzzles. Pass a release or a puzzle file as `data`.")
    return dataset
