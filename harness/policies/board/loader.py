"""From a config to a board policy. A model runs either in this process or on a server."""

from typing import Any

from ...api.spec import LoadedPolicy, PolicySpec
from ...models.vllm_engine import EngineManager
from .config import BoardConfig


def create_spec(config: BoardConfig) -> PolicySpec[Any]:
    if config.runtime.backend == "openai":
        from .server_loader import create_server_spec

        return create_server_spec(config)
    from .local_loader import create_local_spec

    return create_local_spec(config)


def load_policy(spec: PolicySpec[Any], engines: EngineManager) -> LoadedPolicy:
    if spec.settings["backend"] == "openai":
        from .server_loader import load_server_policy

        return load_server_policy(spec)
    from .local_loader import load_local_policy

    return load_local_policy(spec, engines)
