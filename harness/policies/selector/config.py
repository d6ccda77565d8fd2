from dataclasses import dataclass, field

from ...api.fields import declare_option, reuse_option
from ...api.options import ModelPolicyConfig, RuntimeConfig, TaskConfig

REFERENCE_SELECTORS = ("lookahead", "occurrence", "random")


@dataclass(frozen=True)
class CubingConfig(ModelPolicyConfig):
    selector: str | None = declare_option(str, "A reference selector.", REFERENCE_SELECTORS)
    depth: int | None = declare_option(int, "Decisions in a cube. Default: 4.", range(21))
    max_length: int | None = declare_option(int, "Truncate a model's input to this many tokens.", range(16, 10_000_001))
    keep_numbers: bool | None = declare_option(
        bool, "Keep a formula's variable numbers if the model has classes for them."
    )
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)


@dataclass(frozen=True)
class SelectorConfig(CubingConfig):
    budget: int | None = reuse_option(TaskConfig, "budget")
