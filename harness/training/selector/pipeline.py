"""`train_selector`: from puzzles, formulas or labeled states to checkpoints of a selector."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import UNSET

from sdlm.errors import require_extra

from ...models.checkpoints import read_checkpoint_record, read_trained_on
from ..config import SelectorSettings
from ..data import select_validation_rows
from ..history import TrainingResult
from ..metadata import TrainingInputs
from .data import TrainingFormulas


def train_selector(preset: str | Path | None = None, data: str | Path = "release", **options: Any) -> TrainingResult:
    """Start or resume training on `data`. Return a result with the best checkpoint on validation.

    `data` is a release, a directory of DIMACS files, or a file of labeled states. `options` are fields of
    `SelectorSettings` and `Destination`, and override those of `preset`.
    """
    settings, destination = SelectorSettings.from_preset(preset, options)
    formulas = TrainingFormulas.from_data(data, settings)

    require_extra("train", "torch", "transformers", "accelerate")
    from ..launch import Launcher
    from .initialization import find_initial_model, identify_initial_model
    from .trainer import SelectorTrainer

    launcher = Launcher(settings, destination)
    source = find_initial_model(settings.model)
    trained_on, ratings = formulas.class_ids, formulas.ratings
    if source and (record := read_checkpoint_record(source.directory)):
        trained_on = np.concatenate([trained_on, read_trained_on(source.directory)])
        ratings = sorted({*ratings, *(record.training.get("ratings") or ())})
    inputs = TrainingInputs(
        model=identify_initial_model(source), content_hashes=formulas.content_hashes, ratings=ratings or UNSET
    )
    validation = select_validation_rows(formulas.validation, trained_on, formulas.validation_limit)
    states_per_step = settings.batch_size * settings.accumulation * launcher.accelerator.num_processes
    step_count = settings.steps or math.ceil(settings.epochs * len(formulas.class_ids) / states_per_step)
    create_trainer = partial(SelectorTrainer, settings, source, formulas, validation, step_count, str(launcher.device))
    return launcher.run_training(create_trainer, inputs, trained_on).select_best_checkpoint("agreement")
