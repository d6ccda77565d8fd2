"""A policy with all its settings resolved, before and after it is loaded."""

import hashlib
import json
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from sdlm.sudoku.hashing import Digests

from .options import Options, RuntimeConfig
from .task import Settings, Task

type TrainingMetadata = dict[str, Any]  # `seed`, `recipe`, `ratings` and so on; empty unless sdlm trained the model

RUNTIME_SETTINGS = frozenset(option_field.name for option_field in fields(RuntimeConfig))
FINGERPRINT_SETTINGS = ("modules", "files", "state", "probe")  # identify a user's policy once it is loaded
FACTORY_OPTION_PREFIX = "option."  # `--option KEY=VALUE` is the setting option.KEY


@dataclass(frozen=True)
class EngineRequirements:
    """What a vLLM engine must support in order to serve one policy."""

    model_digest: str
    max_length: int
    lora_rank: int = 0
    uses_latent_steps: bool = False


@dataclass(frozen=True)
class PolicySpec[LoadArguments]:
    """A picklable description of a policy. Creating one validates the options and loads no weights."""

    name: str  # for tables
    options: Options  # create the same spec again, from any working directory
    settings: Settings  # everything that determines the answers
    task: Task[Any]
    chunk_size: int  # rows that are run and saved together
    load_arguments: LoadArguments  # whatever the policy's `load_policy` needs
    is_reference: bool = False
    is_provisional: bool = False  # `settings` and `task` are final only once the policy is loaded
    training: TrainingMetadata = field(default_factory=dict)
    trained_on: Digests | None = None  # class ids of the training rows
    engine_requirements: EngineRequirements | None = None
    versions: dict[str, str] = field(default_factory=dict)  # of the code and libraries in the process that runs it
    dependencies: dict[str, str] = field(default_factory=dict)  # further hashes that the reuse of answers requires
    is_repeatable: bool = True  # if not, a finished run cannot be confirmed and is computed again

    @property
    def key(self) -> str:
        """The configuration's identity in the ledger."""
        return compute_configuration_key(self.settings)


class LoadedPolicy(NamedTuple):
    policy: Any  # what `spec.task` queries
    spec: PolicySpec[Any]  # never provisional


def compute_configuration_key(settings: Settings) -> str:
    """Return a hash of `settings` that ignores the runtime: another device or dtype does not make another model."""
    return hash_json({name: value for name, value in settings.items() if name not in RUNTIME_SETTINGS})


def hash_json(value: object) -> str:
    """Return 16 hex digits of the SHA-256 of `value` as JSON with sorted keys. Stored keys depend on this."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
