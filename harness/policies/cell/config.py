from dataclasses import dataclass, field

from ...api.fields import declare_option
from ...api.options import ModelPolicyConfig, RuntimeConfig, TaskConfig


@dataclass(frozen=True)
class CellConfig(ModelPolicyConfig):
    adapter: str | None = declare_option(str, "A LoRA adapter, named like --model.")
    prompt: str | None = declare_option(str, "A template file, or `default`.")
    latent_steps: int | None = declare_option(int, "Hidden states fed back before each answer token.", range(65))
    constrained: bool | None = declare_option(bool, "Allow only tokens that keep the answer well formed.")
    task: TaskConfig = field(default_factory=TaskConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
