"""From options to a pairwise policy."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from sdlm.errors import InputError
from sdlm.sudoku import CELLS

from ...api.options import flatten_config
from ...api.spec import LoadedPolicy, PolicySpec
from ...api.task import Settings
from ...models.checkpoints import RECORD_FILE, read_checkpoint_record, read_trained_on
from ...models.files import get_display_name, hash_model_files, locate_model, resolve_model_path
from ...models.vllm_engine import EngineManager
from ...tasks.board import BoardTask
from .config import DEFAULT_MAX_SWEEPS, DEFAULT_TEMPERATURE, PairwiseConfig
from .gibbs import CHAIN_COUNT, Couplings, PairwisePolicy

PARAMETER_COUNT = CELLS * (CELLS - 1) // 2


def serialize_couplings(couplings: Couplings) -> Settings:
    """Return the settings of a checkpoint's record: a string of 81 bits for each cell."""
    return {"couplings": ["".join(map(str, row)) for row in couplings.astype(int)]}


def parse_couplings(settings: Settings, directory: Path) -> Couplings:
    rows = settings.get("couplings")
    if isinstance(rows, list) and all(isinstance(row, str) and re.fullmatch("[01]{81}", row) for row in rows):
        couplings = np.array([[bit == "1" for bit in row] for row in rows])
        if len(rows) == CELLS and (couplings == couplings.T).all() and not couplings.diagonal().any():
            return couplings
    raise InputError(
        f"{directory / RECORD_FILE} is damaged: `couplings` is not a symmetric 81 x 81 matrix of bits with a zero "
        "diagonal. Restore the file."
    )


def create_spec(config: PairwiseConfig) -> PolicySpec[PairwisePolicy]:
    directory = locate_model(config.model) if config.model else None
    record = directory and read_checkpoint_record(directory)
    if not (config.model and directory and record and record.kind == "pairwise"):
        raise InputError("The pairwise policy needs a checkpoint from `sdlm train pairwise` as --model.")
    temperature = DEFAULT_TEMPERATURE if config.temperature is None else config.temperature
    max_sweeps = config.max_sweeps or DEFAULT_MAX_SWEEPS
    task = BoardTask.from_config(config.sampling, temperature > 0, "set --temperature above 0")
    settings: Settings = {"policy": "pairwise", "model": hash_model_files(directory), "empties": config.empties}
    settings |= {"max_sweeps": max_sweeps, "temperature": temperature, "parameters": PARAMETER_COUNT}
    search = f"search with {CHAIN_COUNT} chains, up to {max_sweeps:,} sweeps, temperature {temperature:g}"
    return PolicySpec(
        name=f"{get_display_name(config.model)} (pairwise; {PARAMETER_COUNT:,} parameters; {search})",
        options=flatten_config(replace(config, model=resolve_model_path(config.model))),
        settings=settings | task.settings,
        task=task,
        chunk_size=1024,
        load_arguments=PairwisePolicy(parse_couplings(record.settings, directory), temperature, max_sweeps),
        training=record.training,
        trained_on=read_trained_on(directory),
    )


def load_policy(spec: PolicySpec[PairwisePolicy], engines: EngineManager) -> LoadedPolicy:
    return LoadedPolicy(spec.load_arguments, spec)
