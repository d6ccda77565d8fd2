"""`train_diffusion`: from a release to checkpoints of a diffusion policy."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sdlm.errors import InputError, require_extra
from sdlm.sudoku import rate

from ..config import DiffusionSettings
from ..data import TrainingPuzzles, select_validation_rows
from ..history import TrainingResult
from ..metadata import TrainingInputs


def train_diffusion(preset: str | Path | None = None, data: str | Path = "release", **options: Any) -> TrainingResult:
    """Start or resume training on the release `data`. Return a result with the best checkpoint on validation.

    `options` are fields of `DiffusionSettings` and `Destination`, and override those of `preset`.
    """
    settings, destination = DiffusionSettings.from_preset(preset, options)
    puzzles = TrainingPuzzles.from_release(data)
    validation = select_validation_rows(puzzles.validation, puzzles.class_ids, settings.validation_rows)

    require_extra("train", "torch", "accelerate")
    from ...policies.diffusion.denoiser import translate_compiler_errors
    from ..launch import Launcher
    from .recurrent import MuonTrainingLoop, RecurrentTrainer
    from .trainer import DiffusionTrainer

    launcher = Launcher(settings, destination)
    inputs = TrainingInputs(content_hashes=puzzles.content_hashes, ratings=puzzles.ratings)
    if settings.is_recurrent:
        pool = select_rated_puzzles(puzzles, settings.min_rating or 0)
        with translate_compiler_errors():
            create_recurrent_trainer = partial(RecurrentTrainer, settings, pool, validation, launcher.device)
            result = launcher.run_training(create_recurrent_trainer, inputs, puzzles.class_ids, MuonTrainingLoop)
    else:
        create_trainer = partial(DiffusionTrainer, settings, puzzles, validation, launcher.device)
        result = launcher.run_training(create_trainer, inputs, puzzles.class_ids)
    return result.select_best_checkpoint("solved", "cell_accuracy")


def select_rated_puzzles(puzzles: TrainingPuzzles, min_rating: int) -> TrainingPuzzles:
    """Return `puzzles` with only the rows rated `min_rating` or more to sample from."""
    is_selected = rate(puzzles.puzzles) >= min_rating
    if not is_selected.any():
        raise InputError(f"No puzzle in the train split is rated {min_rating} or more. Lower --min-rating.")
    return replace(puzzles, puzzles=puzzles.puzzles[is_selected], solutions=puzzles.solutions[is_selected])
