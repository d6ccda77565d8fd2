"""A LoRA adapter's files."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdlm.errors import InputError, require_extra

from .checkpoints import CheckpointRecord, read_checkpoint_record
from .files import hash_model_files, locate_model, read_json, translate_load_errors
from .language_model import check_latent_mode

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PreTrainedModel

WEIGHTS_FILE = "adapter_model.safetensors"


@dataclass(frozen=True)
class Adapter:
    name: str
    directory: Path
    digest: str
    config: dict[str, Any]  # adapter_config.json, which can have keys that the installed peft does not know
    record: CheckpointRecord | None

    @staticmethod
    def from_name(name: str) -> Adapter:
        """Return the adapter at the path or Hub id `name`, after downloading, validating and hashing its files."""
        require_extra("models", "peft")
        directory = locate_model(name)
        config = read_json(directory / "adapter_config.json")
        check_latent_mode(name, directory)
        if not (directory / WEIGHTS_FILE).is_file():
            raise InputError(f"{name} has no {WEIGHTS_FILE}. Save it as safetensors: sdlm does not load pickles.")
        if config.get("peft_type") != "LORA" or type(config.get("r")) is not int:
            raise InputError(f"{name} is not a LoRA adapter with an integer rank `r`. sdlm supports no other kind.")
        return Adapter(name, directory, hash_model_files(directory), config, read_checkpoint_record(directory))

    @property
    def base_name(self) -> str:
        return str(self.config.get("base_model_name_or_path") or "")

    @property
    def rank(self) -> int:
        return int(self.config["r"])

    def read_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each stored tensor, by name."""
        return read_tensor_shapes(self.directory)

    def has_embedding_weights(self, model: PeftModel) -> bool:
        """Return whether the weights file replaces the input or output embedding of `model`."""
        layers = model.get_input_embeddings(), model.get_output_embeddings()
        prefixes = [name for name, module in model.named_modules() if module in layers]
        names = {f"{prefix}.{suffix}" for prefix in prefixes for suffix in ("weight", "base_layer.weight")}
        return not names.isdisjoint(self.read_shapes())


def read_tensor_shapes(directory: Path) -> dict[str, tuple[int, ...]]:
    from safetensors import safe_open

    path = directory / WEIGHTS_FILE
    with translate_load_errors(path), safe_open(path, "pt") as file:
        return {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118


def resize_embeddings(model: PreTrainedModel, adapter_directory: Path) -> None:
    """Give `model` the vocabulary size of an adapter with added tokens.

    The adapter must store both the input and the output embedding. Otherwise the new rows would remain random.
    """
    shapes, layers = (
        read_tensor_shapes(adapter_directory),
        (model.get_input_embeddings(), model.get_output_embeddings()),
    )
    prefixes = [f"base_model.model.{name}" for name, module in model.named_modules() if module in layers]
    stored_shapes = {shapes.get(f"{prefix}.weight") or shapes.get(f"{prefix}.base_layer.weight") for prefix in prefixes}
    if len(stored_shapes) == 1 and (shape := stored_shapes.pop()) and shape[0] != len(layers[0].weight):
        model.resize_token_embeddings(shape[0], mean_resizing=False)
