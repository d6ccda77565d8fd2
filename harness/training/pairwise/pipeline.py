"""`train_pairwise`: from a release to a checkpoint of the pairwise policy, without torch."""

from pathlib import Path
from typing import Any

import numpy as np

from sdlm.errors import InputError
from sdlm.sudoku import CELLS
from sdlm.sudoku.overlap import compute_class_ids

from ...datasets.dataset import Dataset
from ...metrics.scores import compute_scores
from ...policies.pairwise.config import DEFAULT_TEMPERATURE
from ...policies.pairwise.gibbs import Couplings, PairwisePolicy
from ...policies.pairwise.loader import serialize_couplings
from ...tasks.board import BoardTask
from ..config import PairwiseSettings
from ..data import TrainingPuzzles, select_validation_rows
from ..history import HistoryEntry, TrainingResult, ValidationScores
from ..metadata import RunMetadata, TrainingInputs
from ..storage import TrainingRun
from ..uploads import upload_finished_run
from ..validation import collect_answers, extract_board_scores
from .fitting import fit_weights, quantize_weights

PHASE = "pairwise"
VALIDATION_SWEEPS = 10_000


def train_pairwise(preset: str | Path | None = None, data: str | Path = "release", **options: Any) -> TrainingResult:
    """Fit the model to solutions of the release `data`, and return a result with its one checkpoint.

    `options` are fields of `PairwiseSettings` and `Destination`, and override those of `preset`.
    """
    settings, destination = PairwiseSettings.from_preset(preset, options)
    if destination.log_with:
        raise InputError("--log-with does not apply to the pairwise model, which has no training curve. Remove it.")
    puzzles = TrainingPuzzles.from_release(data)
    solutions = puzzles.solutions[: settings.rows]
    trained_on = compute_class_ids(solutions)
    validation = select_validation_rows(puzzles.validation, trained_on, settings.validation_rows)
    inputs = TrainingInputs(content_hashes=puzzles.content_hashes, ratings=puzzles.ratings)
    run = TrainingRun(destination.run_directory, RunMetadata(settings, inputs, 1), trained_on, is_resumable=False)

    with run.acquire_lock():
        weights, loss = fit_weights(solutions, settings)
        couplings, checkpoint = quantize_weights(weights, solutions), f"{PHASE}/step-{settings.steps:06}"
        initial_scores, scores = (
            validate_model(each, validation) for each in (np.zeros((CELLS, CELLS), bool), couplings)
        )
        entry = HistoryEntry(phase=PHASE, step=settings.steps, loss=loss, scores=scores, checkpoint=checkpoint)
        history = [HistoryEntry(phase="start", step=0, scores=initial_scores), entry]
        run.save_metadata()
        run.save_checkpoint(entry, serialize_couplings(couplings), lambda _: None)  # the record holds the whole model
        run.save_results(history)
        if destination.push_to:
            upload_finished_run(run.directory, destination.push_to, run.directory / checkpoint)
    return TrainingResult(run.directory / checkpoint, run.directory, history)


def validate_model(couplings: Couplings, validation: Dataset) -> ValidationScores:
    task, policy = BoardTask(), PairwisePolicy(couplings, DEFAULT_TEMPERATURE, VALIDATION_SWEEPS)
    return extract_board_scores(compute_scores(task, [collect_answers(task, policy, validation.table)]))
