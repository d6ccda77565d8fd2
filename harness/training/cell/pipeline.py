"""`train_cell`: from a release to checkpoints of a cell policy."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sdlm.errors import InputError, require_extra

from ...models.checkpoints import read_trained_on
from ..config import CellSettings
from ..data import TrainingPuzzles, select_validation_rows
from ..history import TrainingResult
from ..metadata import TrainingInputs


def train_cell(preset: str | Path | None = None, data: str | Path = "release", **options: Any) -> TrainingResult:
    """Start or resume training on the release `data`. Return a result with the best checkpoint of the last stage.

    `options` are fields of `CellSettings` and `Destination`, and override those of `preset`.
    """
    settings, destination = CellSettings.from_preset(preset, options)
    puzzles = TrainingPuzzles.from_release(data)

    require_extra("train", "torch", "transformers", "peft", "accelerate")
    from ..launch import Launcher
    from .initialization import InitialModel
    from .trainer import CellTrainer, format_score_name, plan_phases

    phase_plans = plan_phases(settings)
    if not phase_plans:
        raise InputError(
            "These settings leave no phase to train. Check --first-stage, --last-stage and the step counts."
        )
    launcher = Launcher(settings, destination)
    initial_model = InitialModel.from_settings(settings, str(launcher.device))
    inherited_ratings = [rating for record in initial_model.records.values() for rating in record.training["ratings"]]
    inputs = TrainingInputs(
        model=initial_model.base.digest if initial_model.base else settings.model,
        adapter=initial_model.adapter.digest if initial_model.adapter else None,
        prompt=initial_model.prompt,
        dtype=initial_model.runtime.dtype,
        rank=initial_model.settings.rank,
        content_hashes=puzzles.content_hashes,
        ratings=sorted({*puzzles.ratings, *inherited_ratings}),
    )
    trained_on = np.concatenate([puzzles.class_ids, *map(read_trained_on, initial_model.records)])
    validation = select_validation_rows(puzzles.validation, trained_on, settings.validation_rows)
    result = launcher.run_training(partial(CellTrainer, initial_model, puzzles, validation), inputs, trained_on)
    last_stage = phase_plans[-1].stage
    return result.select_best_checkpoint(format_score_name(last_stage), phase_prefix=f"stage{last_stage}")
