import inspect
import json
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sdlm.errors import InputError
from sdlm.release import hash_file

from ...api.options import TaskConfig, flatten_config
from ...api.spec import FACTORY_OPTION_PREFIX, LoadedPolicy, PolicySpec
from ...api.task import Settings
from ...models.checkpoints import Provenance, read_provenance
from ...models.files import get_display_name, hash_all_files, locate_model, resolve_model_path
from ...models.vllm_engine import EngineManager
from ...tasks.board import BoardTask
from .adapters import adapt_policy, create_cell_task
from .config import PluginConfig, PolicyObject
from .factories import Factory, find_factory
from .fingerprint import create_and_fingerprint

MAX_VALUE_LENGTH_IN_NAME = 24


class PluginArguments(NamedTuple):
    policy: str | PolicyObject
    config: PluginConfig
    model_paths: list[Path]  # the factory's positional arguments: the model's path, if there is one


def create_spec(config: PluginConfig, policy_object: PolicyObject | None = None) -> PolicySpec[PluginArguments]:
    """Return a provisional spec for the policy that `config` names, or for `policy_object`."""
    task, factory = create_cell_task(config), find_factory(policy_object or config.policy)
    model_paths = [locate_model(config.model).absolute()] if config.model else []
    check_factory_arguments(factory, model_paths, config.option or {})
    source_path = Path(getattr(inspect.getmodule(factory.target), "__file__", None) or "")
    settings: Settings = {
        "policy": factory.name,
        "source": hash_file(source_path) if source_path.is_file() else None,
        "model": hash_all_files(model_paths[0]) if model_paths else None,
    }
    # The task's defaults depend on the policy's method, which is known only once the policy is loaded.
    settings |= {"empties": task.empties} if config.task == TaskConfig(empties=task.empties) else asdict(task)
    provenance = read_provenance(model_paths[0]) if model_paths else Provenance({}, None)
    stored_config = replace(config, policy=factory.reference, model=config.model and resolve_model_path(config.model))
    return PolicySpec(
        name=format_name(get_display_name(config.model) if config.model else factory.name, list_given_settings(config)),
        options=flatten_config(stored_config),
        settings=settings | list_given_settings(config),
        task=task,
        chunk_size=256,
        load_arguments=PluginArguments(
            policy_object or factory.reference, replace(config, policy=factory.name), model_paths
        ),
        is_provisional=True,
        training=provenance.training,
        trained_on=provenance.trained_on,
    )


def check_factory_arguments(factory: Factory, model_paths: list[Path], keywords: dict[str, Any]) -> None:
    if factory.is_instance:
        if model_paths or keywords:
            raise InputError(f"{factory.name} is a policy, and takes no model or option. Pass its factory instead.")
        return
    try:
        inspect.signature(factory.target).bind(*model_paths, **keywords)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{factory.name} must take the --model path if one is given, each --option as a keyword argument, and "
            f"nothing else: {error}."
        ) from error


def list_given_settings(config: PluginConfig) -> Settings:
    """Return the settings for the factory's, decoding and sampling options. There are none for an absent option."""
    keywords = {FACTORY_OPTION_PREFIX + key: value for key, value in sorted((config.option or {}).items())}
    decoding = {name: value for name, value in flatten_config(config.decoding).items() if value is not False}
    return keywords | decoding | BoardTask.from_config(config.sampling).settings


def format_name(base_name: str, given_settings: Settings) -> str:
    details = []
    for name, value in given_settings.items():
        text = value if isinstance(value, str) and value.isprintable() else json.dumps(value)
        text = text if len(text) <= MAX_VALUE_LENGTH_IN_NAME else f"...{text[-MAX_VALUE_LENGTH_IN_NAME:]}"
        details.append(f"{name.removeprefix(FACTORY_OPTION_PREFIX)}={text}")
    return f"{base_name} ({', '.join(details)})" if details else base_name


def load_policy(spec: PolicySpec[PluginArguments], engines: EngineManager) -> LoadedPolicy:
    """Call the factory, and complete `spec` with the policy's task and fingerprint."""
    policy, config, model_paths = spec.load_arguments
    factory = find_factory(policy)
    if config.option:
        factory = factory._replace(target=partial(factory.target, **deepcopy(config.option)))
    adapted, fingerprint = create_and_fingerprint(
        factory, model_paths, partial(adapt_policy, config=config), config.task.empties
    )
    final_spec = replace(
        spec,
        task=adapted.task,
        settings=spec.settings | adapted.settings | fingerprint.settings,
        dependencies=fingerprint.dependencies,
        is_repeatable=fingerprint.is_repeatable,
        is_provisional=False,
    )
    return LoadedPolicy(adapted.policy, final_spec)
