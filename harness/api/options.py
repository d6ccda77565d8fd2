"""The configs that policies are composed of, and their conversion from and to flat options.

Flags, keyword arguments and stored options are flat. In every config, None stands for the policy's default.
"""

from dataclasses import dataclass, fields
from typing import Any

from sdlm.errors import InputError

from .fields import declare_option, format_flag, list_option_fields, validate_fields

type Options = dict[str, Any]  # by keyword argument; never holds None

MAX_SAMPLES = 1024


@dataclass(frozen=True)
class Config:
    """A dataclass whose fields are options or other configs. It is validated on construction."""

    def __post_init__(self) -> None:
        validate_fields(self)


@dataclass(frozen=True)
class PolicyConfig(Config):
    """The base of every policy's config."""

    policy: str = declare_option(str, "A built-in policy, or your own as MODULE:FACTORY or FILE.py:FACTORY.", (), "")


@dataclass(frozen=True)
class ModelPolicyConfig(PolicyConfig):
    model: str | None = declare_option(str, "A checkpoint or base model: a path, or OWNER/NAME[/DIRECTORY] on the Hub.")


@dataclass(frozen=True)
class TaskConfig(Config):
    mode: str | None = declare_option(str, "Ask once, fill in rounds, or also branch.", ("sets", "fill", "search"))
    budget: int | None = declare_option(
        int, "Maximum search rounds (default: 256) or selector nodes (default: 4,096).", range(1, 1_000_001)
    )
    empties: int | None = declare_option(int, "First reveal cells until this many are empty.", range(1, 82))
    stage: int | None = declare_option(int, "The lookahead stage of the requested sets.", range(1, 4))


@dataclass(frozen=True)
class SamplingConfig(Config):
    """For a stochastic board policy. `BoardTask.from_config` applies it."""

    samples: int | None = declare_option(
        int, "Boards for each puzzle, for pass@k and majority vote.", range(1, MAX_SAMPLES + 1)
    )
    seed: int | None = declare_option(int, "The seed of a stochastic policy. Default: 0.", range(2**32))


@dataclass(frozen=True)
class RuntimeConfig(Config):
    backend: str | None = declare_option(
        str, "Default: vllm if it is installed and there is a GPU.", ("transformers", "vllm", "openai")
    )
    dtype: str | None = declare_option(
        str, "Default: bfloat16 on a GPU that supports it, else float32.", ("float32", "bfloat16", "float16")
    )
    device: str | None = declare_option(str, "For transformers: cpu, cuda, cuda:N or mps.")
    batch_tokens: int | None = declare_option(int, "Maximum tokens in a batch, which bounds memory.", range(1, 10**9))
    tensor_parallel: int | None = declare_option(int, "For vllm: the number of GPUs for one engine.", range(1, 65))
    engine_options: dict[str, Any] | None = declare_option(dict, "For vllm: a JSON object of engine arguments.")
    trust_remote_code: bool | None = declare_option(bool, "Run code that comes with the model.")


def parse_config[C: Config](config_class: type[C], options: Options) -> C:
    """Return a `config_class` filled from `options`. Raise InputError for an option that the class does not have."""
    reject_other_options(options, *(option_field.name for option_field in list_option_fields(config_class)))

    def build_config(member_class: Any) -> Any:
        nested = {member.name: build_config(member.type) for member in fields(member_class) if not member.metadata}
        return member_class(**{m.name: options[m.name] for m in fields(member_class) if m.name in options} | nested)

    config: C = build_config(config_class)
    return config


def flatten_config(config: Config) -> Options:
    """Return the options from which `parse_config` builds `config` again."""
    options: Options = {}
    for name, value in vars(config).items():
        options |= flatten_config(value) if isinstance(value, Config) else {} if value is None else {name: value}
    return options


def reject_other_options(options: Options, *allowed_names: str) -> None:
    """Raise InputError for an option outside `allowed_names`: ignoring it would score something else than requested."""
    for name in sorted(options.keys() - {"policy", *allowed_names}):
        if options[name] is not False:
            raise InputError(f"{format_flag(name)} does not apply to the policy {options['policy']}. Remove it.")
