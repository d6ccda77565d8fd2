"""A language model with an optional adapter, as `--model` and `--adapter` name them."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sdlm.errors import InputError
from sdlm.hub import is_repository_id

from ..api.spec import EngineRequirements
from ..api.task import Settings
from .adapters import Adapter
from .checkpoints import CheckpointRecord, Provenance, read_checkpoint_record, read_provenance
from .files import get_display_name, locate_model
from .flops import TransformerFlops, try_count_flops
from .language_model import LanguageModel
from .runtime import Runtime

if TYPE_CHECKING:
    from transformers import TokenizersBackend

DEFAULT_MODEL = "Qwen/Qwen2.5-1.5B-Instruct"
ENGINE_LENGTH_MULTIPLE = 1024  # so that similar policies can share an engine


class Weights(NamedTuple):
    model: LanguageModel
    adapter: Adapter | None

    @property
    def adapter_directory(self) -> Path | None:
        return self.adapter.directory if self.adapter else None

    @property
    def directories(self) -> list[Path]:
        return [checkpoint.directory for checkpoint in self if checkpoint]

    @property
    def display_name(self) -> str:
        return get_display_name((self.adapter or self.model).name)

    @property
    def settings(self) -> Settings:
        return {"model": self.model.digest, "adapter": self.adapter.digest if self.adapter else None}

    def load_tokenizer(self) -> TokenizersBackend:
        return self.model.load_tokenizer(self.adapter_directory)

    def read_records(self) -> dict[Path, CheckpointRecord]:
        """Return the records of the model and then the adapter by directory, omitting one that sdlm did not train."""
        return {directory: record for directory in self.directories if (record := read_checkpoint_record(directory))}

    def read_provenance(self) -> Provenance:
        """Return the metadata of the last training, and the rows that the model or the adapter was trained on."""
        provenances = list(map(read_provenance, self.directories))
        trained_on = [provenance.trained_on for provenance in provenances if provenance.trained_on is not None]
        return Provenance(provenances[-1].training, np.concatenate(trained_on) if trained_on else None)

    def count_flops(self) -> TransformerFlops | None:
        shapes = self.adapter.read_shapes() if self.adapter else {}
        lora_shapes = [shape for name, shape in shapes.items() if ".lora_A." in name or ".lora_B." in name]
        return try_count_flops(self.model.create_meta_model, lora_shapes)

    def create_engine_requirements(self, length: int, uses_latent_steps: bool = False) -> EngineRequirements:
        """Return the requirements for sequences of up to `length` tokens, or of the model's context if that is less."""
        max_length = min(math.ceil(length / ENGINE_LENGTH_MULTIPLE) * ENGINE_LENGTH_MULTIPLE, self.model.context_length)
        return EngineRequirements(
            self.model.digest, max_length, self.adapter.rank if self.adapter else 0, uses_latent_steps
        )


def find_weights(model_name: str | None, adapter_name: str | None, runtime: Runtime) -> Weights:
    """Return the base model and the adapter. An adapter names its base model, so it can be either argument alone."""
    if model_name and not adapter_name and (locate_model(model_name) / "adapter_config.json").exists():
        model_name, adapter_name = None, model_name
    adapter = Adapter.from_name(adapter_name) if adapter_name else None
    model = LanguageModel.from_name(model_name or get_default_model_name(adapter), runtime.trust_remote_code)
    if (record := read_checkpoint_record(model.directory)) and record.kind != "cell":
        raise InputError(
            f"{model.name} is a {record.kind} policy, not a cell policy. Pass a language model as --model."
        )
    return Weights(model, adapter)


def get_default_model_name(adapter: Adapter | None) -> str:
    if not adapter:
        return DEFAULT_MODEL
    if (adapter.base_name and Path(adapter.base_name).is_dir()) or is_repository_id(adapter.base_name):
        return adapter.base_name
    raise InputError(f"The base model of {adapter.name}, {adapter.base_name!r}, does not exist. Pass it as --model.")
