"""The kinds of policy and their options. Only each kind's `config` module is imported, which keeps --help fast."""

from dataclasses import Field
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, cast

from ..api.fields import list_option_fields
from ..api.options import ModelPolicyConfig, Options, PolicyConfig, RuntimeConfig, TaskConfig

REFERENCE_POLICIES = ("oracle-1", "oracle-2", "oracle-3", "random")


class PolicyKind(NamedTuple):
    package: str  # in `policies/`, with the modules `config` and `loader`
    config_class: str  # in its `config` module


POLICY_KINDS = {  # by `--policy`
    "cell": PolicyKind("cell", "CellConfig"),
    "board": PolicyKind("board", "BoardConfig"),
    "diffusion": PolicyKind("diffusion", "DiffusionConfig"),
    "pairwise": PolicyKind("pairwise", "PairwiseConfig"),
    "selector": PolicyKind("selector", "SelectorConfig"),
    **dict.fromkeys(REFERENCE_POLICIES, PolicyKind("references", "ReferenceConfig")),
}
PLUGIN_KIND = PolicyKind("plugins", "PluginConfig")  # for any other name


def import_policy_module(policy: str, module_name: str) -> ModuleType:
    """Return the module `module_name` of the package that implements `policy`."""
    return import_module(f"{__package__}.{POLICY_KINDS.get(policy, PLUGIN_KIND).package}.{module_name}")


def get_config_class(policy: str) -> type[PolicyConfig]:
    class_name = POLICY_KINDS.get(policy, PLUGIN_KIND).config_class
    return cast(type[PolicyConfig], getattr(import_policy_module(policy, "config"), class_name))


def group_option_fields() -> dict[str, list[Field[Any]]]:
    """Return every policy option once, by its heading in --help."""
    config_classes = {"Policy": ModelPolicyConfig, "Task": TaskConfig, "Runtime": RuntimeConfig}
    config_classes |= {f"{policy.capitalize()} policy": get_config_class(policy) for policy in POLICY_KINDS}
    groups: dict[str, list[Field[Any]]] = {}
    for heading, config_class in config_classes.items():
        listed_names = {option_field.name for group in groups.values() for option_field in group}
        groups[heading] = [each for each in list_option_fields(config_class) if each.name not in listed_names]
    return {heading: group for heading, group in groups.items() if group}


def is_policy_named(options: Options) -> bool:
    return any(options.get(name) for name in ("policy", "model", "adapter", "selector"))


def may_use_gpu(options: Options) -> bool:
    has_no_model = options.get("policy", "selector") in ("selector", *REFERENCE_POLICIES)
    is_on_host = (
        options.get("device") == "cpu" or options.get("backend") == "openai" or options.get("policy") == "pairwise"
    )
    return bool(options.get("model") or options.get("adapter") or not has_no_model) and not is_on_host
