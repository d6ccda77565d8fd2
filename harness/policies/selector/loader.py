from dataclasses import replace

from sdlm.errors import require_extra

from ...api.options import flatten_config
from ...api.spec import LoadedPolicy, PolicySpec
from ...models.checkpoints import read_trained_on
from ...models.files import resolve_model_path
from ...models.vllm_engine import EngineManager
from ...tasks.selector import SelectorTask
from .config import SelectorConfig
from .resolution import DEFAULT_DEPTH, SelectorSpec, resolve_selector

DEFAULT_BUDGET = 4096


def create_spec(config: SelectorConfig) -> PolicySpec[SelectorSpec]:
    require_extra("sat", "pysat")
    selector, budget = resolve_selector(config), config.budget or DEFAULT_BUDGET
    spec = PolicySpec(
        name=selector.name + (f" depth={selector.depth}" if selector.depth != DEFAULT_DEPTH else ""),
        options=flatten_config(replace(config, model=config.model and resolve_model_path(config.model))),
        settings={"policy": "selector", **selector.settings, "depth": selector.depth, "budget": budget},
        task=SelectorTask(selector.depth, budget),
        chunk_size=128,
        load_arguments=selector,
        is_reference=selector.model is None,
    )
    if selector.model and (record := selector.model.source.record):
        return replace(spec, training=record.training, trained_on=read_trained_on(selector.model.source.directory))
    return spec


def load_policy(spec: PolicySpec[SelectorSpec], engines: EngineManager) -> LoadedPolicy:
    return LoadedPolicy(spec.load_arguments.load_selector(engines), spec)
