from dataclasses import dataclass, field

from ...api.fields import declare_option, reuse_option
from ...api.options import ModelPolicyConfig, SamplingConfig, TaskConfig
from ..board.config import BoardConfig

DEFAULT_MAX_SWEEPS, DEFAULT_TEMPERATURE = 1_000_000, 0.52


@dataclass(frozen=True)
class PairwiseConfig(ModelPolicyConfig):
    max_sweeps: int | None = declare_option(
        int, f"Maximum Gibbs sweeps of each chain. Default: {DEFAULT_MAX_SWEEPS:,}.", range(1, 10_000_001)
    )
    temperature: float | None = reuse_option(BoardConfig, "temperature")
    empties: int | None = reuse_option(TaskConfig, "empties")
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
