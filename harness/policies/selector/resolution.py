"""From a config to a selector, for both `eval` and `cube`. It imports no task: Arrow would slow `cube`'s start."""

from dataclasses import dataclass

from sdlm.errors import InputError

from ...api.options import flatten_config, reject_other_options
from ...api.task import Settings
from ...models.files import get_display_name
from ...models.vllm_engine import EngineManager
from ...sat.heuristics import Selector, create_reference_selector
from .config import CubingConfig
from .neural import NeuralSelectorSpec

DEFAULT_DEPTH = 4


@dataclass(frozen=True)
class SelectorSpec:
    name: str
    settings: Settings
    depth: int
    model: NeuralSelectorSpec | None = None  # None for a reference selector

    def load_selector(self, engines: EngineManager) -> Selector:
        return self.model.load_selector(engines) if self.model else create_reference_selector(self.settings["selector"])


def resolve_selector(config: CubingConfig) -> SelectorSpec:
    """Validate `config` and return its selector, without loading weights."""
    if config.selector and config.model:
        raise InputError("--selector and --model each name a selector. Remove one.")
    depth = DEFAULT_DEPTH if config.depth is None else config.depth
    if config.model:
        model = NeuralSelectorSpec.from_config(config)
        name = get_display_name(config.model) + (f" max-length={config.max_length}" if config.max_length else "")
        return SelectorSpec(name, model.settings, depth, model)
    heuristic = config.selector or "lookahead"
    reject_other_options(flatten_config(config) | {"policy": f"selector {heuristic}"}, "selector", "depth", "budget")
    return SelectorSpec(f"selector {heuristic}", {"selector": heuristic}, depth)
