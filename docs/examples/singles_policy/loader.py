"""The policy, and the two functions that the harness calls."""

from dataclasses import dataclass

import numpy as np

from sdlm.harness.api.options import flatten_config
from sdlm.harness.api.spec import LoadedPolicy, PolicySpec
from sdlm.harness.models.vllm_engine import EngineManager
from sdlm.harness.tasks.board import BoardTask
from sdlm.sudoku import Grids, consistent_values

from .config import SinglesConfig


@dataclass(frozen=True)
class SinglesPolicy:
    sweep_count: int

    def boards(self, puzzles: Grids) -> Grids:
        boards = puzzles.copy()
        for _ in range(self.sweep_count):
            sets = consistent_values(boards, stage=1)
            is_single = np.bitwise_count(sets) == 1
            boards[is_single] = np.log2(sets[is_single]) + 1  # bit d - 1 stands for digit d
        return boards


def create_spec(config: SinglesConfig) -> PolicySpec[int]:
    """Return a picklable description of the policy, without loading anything."""
    return PolicySpec(
        name=f"singles sweeps={config.sweeps}",
        options=flatten_config(config),
        settings={"policy": config.policy, "sweeps": config.sweeps},  # everything that determines the answers
        task=BoardTask(),
        chunk_size=4096,
        load_arguments=config.sweeps,
    )


def load_policy(spec: PolicySpec[int], engines: EngineManager) -> LoadedPolicy:
    """Create the policy of `spec` in the process that runs it."""
    return LoadedPolicy(SinglesPolicy(spec.load_arguments), spec)
