from dataclasses import dataclass, field
from typing import Any

from ...api.fields import declare_option
from ...api.options import ModelPolicyConfig, SamplingConfig, TaskConfig
from ..diffusion.config import DecodingConfig

ENTRY_POINT_GROUP = "sdlm.policies"


@dataclass(frozen=True)
class PluginConfig(ModelPolicyConfig):
    option: dict[str, Any] | None = declare_option(
        dict, "A keyword argument for your policy's factory: JSON, else text. Repeat a key to try each value."
    )
    task: TaskConfig = field(default_factory=TaskConfig)
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    decoding: DecodingConfig = field(default_factory=DecodingConfig)  # for a policy with the method `logits`


@dataclass(frozen=True, eq=False)
class PolicyObject:
    """The option `policy` when it is not a name, but a policy or a factory in this process."""

    value: Any
