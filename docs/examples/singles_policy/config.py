"""The policy's options. `--help` imports this module, so it imports no large library."""

from dataclasses import dataclass

from sdlm.harness.api.fields import declare_option
from sdlm.harness.api.options import PolicyConfig


@dataclass(frozen=True)
class SinglesConfig(PolicyConfig):
    sweeps: int = declare_option(int, "How often to fill all naked singles. Default: 81.", range(1, 82), default=81)
