"""From options to a spec, and from a spec to a policy, through the `loader` module of the policy's package."""

from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any, Protocol, cast

from sdlm.errors import InputError, require_extra

from ..api.options import Options, parse_config
from ..api.spec import LoadedPolicy, PolicySpec
from ..api.versions import get_versions
from ..models.checkpoints import read_checkpoint_record
from ..models.files import locate_model
from ..models.vllm_engine import EngineManager
from .plugins.config import ENTRY_POINT_GROUP, PluginConfig, PolicyObject
from .registry import POLICY_KINDS, get_config_class, import_policy_module


class LoaderModule(Protocol):
    """What each package's `loader` module defines."""

    def create_spec(self, config: Any) -> PolicySpec[Any]:
        """Validate `config` and return its spec, without loading weights."""

    def load_policy(self, spec: PolicySpec[Any], engines: EngineManager) -> LoadedPolicy:
        """Load the policy of `spec`. A policy that runs on vLLM takes its engine from `engines`."""


def resolve_spec(options: Options) -> PolicySpec[Any]:
    """Return the spec that `options` describe on this machine, whose hardware decides defaults such as the dtype."""
    policy = options.get("policy") or infer_policy(options)
    if isinstance(policy, PolicyObject):
        from .plugins.loader import create_spec  # its audit hook cannot be removed, so it is imported only on use

        spec = create_spec(parse_config(PluginConfig, options | {"policy": "object"}), policy)
    else:
        check_policy_exists(policy)
        spec = import_loader(policy).create_spec(parse_config(get_config_class(policy), options | {"policy": policy}))
    return replace(spec, versions=get_versions() | spec.versions)


def load_policy(spec: PolicySpec[Any], engines: EngineManager) -> LoadedPolicy:
    return import_loader(spec.options["policy"]).load_policy(spec, engines)


def import_loader(policy: str) -> LoaderModule:
    try:
        return cast(LoaderModule, import_policy_module(policy, "loader"))
    except ModuleNotFoundError:
        require_extra("models", "torch", "safetensors")
        raise


def infer_policy(options: Options) -> str:
    """Return the policy that `options` imply without `--policy`: by `--selector`, or by the checkpoint's record."""
    if options.get("selector"):
        return "selector"
    has_checkpoint = options.get("model") and not options.get("adapter")
    record = read_checkpoint_record(locate_model(str(options["model"]))) if has_checkpoint else None
    return record.kind if record else "cell"


def check_policy_exists(policy: str) -> None:
    if policy in POLICY_KINDS or ":" in policy:
        return
    if policy not in (names := [*POLICY_KINDS, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]):
        raise InputError(
            f"There is no policy {policy!r}. Name one of {', '.join(names)}, or your own module:factory or "
            "file.py:factory."
        )
