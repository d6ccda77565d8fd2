from dataclasses import asdict, dataclass

import numpy as np

from sdlm.sudoku import CELLS, DigitSets, Grids, consistent_values
from sdlm.sudoku.overlap import compute_puzzle_keys
from sdlm.sudoku.rng import draw_bits, sample_integers

from ...api.options import flatten_config
from ...api.policy import CellPolicy
from ...api.spec import LoadedPolicy, PolicySpec
from ...models.vllm_engine import EngineManager
from ...tasks.cell import CellTask
from .config import ReferenceConfig


@dataclass(frozen=True)
class OraclePolicy:
    """Returns the exact lookahead sets of `stage`."""

    stage: int

    def sets(self, grids: Grids) -> DigitSets:
        return consistent_values(grids, self.stage)


class RandomPolicy:
    """Returns one digit for each cell, keyed by the grid so that it does not depend on the batch."""

    stage = 1

    def sets(self, grids: Grids) -> DigitSets:
        return (1 << sample_integers(draw_bits(compute_puzzle_keys(grids), CELLS), 9)).astype(np.uint16)


def create_spec(config: ReferenceConfig) -> PolicySpec[CellPolicy]:
    policy = RandomPolicy() if config.policy == "random" else OraclePolicy(int(config.policy.removeprefix("oracle-")))
    task = CellTask.from_config(config.task, default_mode="search", default_stage=policy.stage)
    return PolicySpec(
        name=config.policy,
        options=flatten_config(config),
        settings={"policy": config.policy, **asdict(task)},
        task=task,
        chunk_size=4096,
        load_arguments=policy,  # it has no weights to load
        is_reference=True,
    )


def load_policy(spec: PolicySpec[CellPolicy], engines: EngineManager) -> LoadedPolicy:
    return LoadedPolicy(spec.load_arguments, spec)
