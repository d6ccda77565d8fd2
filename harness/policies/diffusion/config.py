from dataclasses import dataclass, field

from ...api.fields import Interval, declare_option, reuse_option
from ...api.options import Config, ModelPolicyConfig, RuntimeConfig, SamplingConfig, TaskConfig

RECURRENT_ARCHITECTURES = ("recurrent", "recurrent-mixer")  # the others are masked
SCHEDULED_STRATEGIES = ("confidence", "margin", "entropy", "random")  # --schedule sets how many cells a step reveals
ADAPTIVE_STRATEGIES = ("threshold", "entropy-bounded")  # the model's probabilities set that number


@dataclass(frozen=True)
class DecodingConfig(Config):
    steps: int | None = declare_option(
        int,
        "Maximum decoding steps. Default: 20, or 81 if adaptive; for a recurrent model, 4,096 passes.",
        range(1, 100_001),
    )
    strategy: str | None = declare_option(
        str, "Which cells each step reveals. Default: confidence.", SCHEDULED_STRATEGIES + ADAPTIVE_STRATEGIES
    )
    schedule: str | None = declare_option(str, "How many cells each step reveals.", ("linear", "cosine"))
    noise: float | None = declare_option(
        float,
        "The scale of Gumbel noise on that order, or of a recurrent model's input noise (default: 1).",
        Interval(0, 1000),
    )
    remask: bool | None = declare_option(bool, "Allow revealed cells to be masked again.")
    threshold: float | None = declare_option(
        float, "For threshold: the probability at which a cell is revealed. Default: 0.9.", Interval(0, 1)
    )
    entropy_bound: float | None = declare_option(
        float, "For entropy-bounded: the entropy in nats that a step may reveal. Default: 0.1.", Interval(0, 1000)
    )


@dataclass(frozen=True)
class DiffusionConfig(ModelPolicyConfig):
    empties: int | None = reuse_option(TaskConfig, "empties")
    device: str | None = reuse_option(RuntimeConfig, "device")
    decoding: DecodingConfig = field(default_factory=DecodingConfig)
    feedback: float | None = declare_option(
        float,
        "For a recurrent model: the weight of its last prediction in its input. Default: 0.35.",
        Interval(0, 1000),
    )
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
