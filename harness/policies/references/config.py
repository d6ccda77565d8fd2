from dataclasses import dataclass, field

from ...api.options import PolicyConfig, TaskConfig


@dataclass(frozen=True)
class ReferenceConfig(PolicyConfig):
    task: TaskConfig = field(default_factory=TaskConfig)
