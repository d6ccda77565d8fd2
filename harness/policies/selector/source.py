"""Locates a selector's files and the input format that it was trained on, without loading its weights."""

from dataclasses import dataclass
from pathlib import Path

from sdlm.errors import InputError

from ...api.task import Settings
from ...models.checkpoints import CheckpointRecord, read_checkpoint_record
from ...models.files import (
    WEIGHT_PATTERNS,
    find_tokenizer_files,
    find_weight_files,
    has_vocabulary,
    hash_file_set,
    hash_model_files,
    locate_model,
    read_json,
)

# From the model card of the published selector. They apply to every checkpoint that sdlm did not train.
PUBLISHED_BACKBONE = "Qwen/Qwen3-0.6B"
PUBLISHED_MAX_LENGTH = 8192


@dataclass(frozen=True)
class SelectorSource:
    directory: Path
    config_directory: Path
    tokenizer_directory: Path
    record: CheckpointRecord | None

    @staticmethod
    def from_name(name: str) -> SelectorSource:
        """Locate the selector `name`, a path or a Hub id. A missing config or tokenizer is PUBLISHED_BACKBONE's."""
        directory = locate_checkpoint(name)
        if not directory.is_dir():
            raise InputError(f"--model must be a checkpoint directory, but {name} is a file.")
        record = read_checkpoint_record(directory)
        if record and record.kind != "selector":
            raise InputError(
                f"{name} was trained as a {record.kind} policy, not a selector. Pass a selector as --model."
            )
        config = read_json(directory / "config.json") if (directory / "config.json").exists() else {}
        has_config, has_tokenizer = "model_type" in config, has_vocabulary(directory)
        if not find_weight_files(directory):
            raise InputError(f"{name} has no safetensors file and no pytorch_model.bin. Pass a selector as --model.")
        if record or (has_config and has_tokenizer):
            return SelectorSource(directory, directory, directory, record)
        try:
            backbone_directory = locate_model(PUBLISHED_BACKBONE, weights=())
        except InputError as error:
            raise InputError(
                f"{name} has no config.json or no tokenizer, so it needs those of {PUBLISHED_BACKBONE}. {error}"
            ) from error
        backbone_config = read_json(backbone_directory / "config.json")
        if has_config and any(config.get(key) != backbone_config.get(key) for key in ("model_type", "vocab_size")):
            raise InputError(
                f"{name} has no tokenizer, and that of {PUBLISHED_BACKBONE} does not match the model_type and "
                "vocab_size in its config.json. Copy the tokenizer of its backbone into the directory with the weights."
            )
        config_directory = directory if has_config else backbone_directory
        tokenizer_directory = directory if has_tokenizer else backbone_directory
        return SelectorSource(directory, config_directory, tokenizer_directory, None)

    @property
    def final_newline(self) -> bool:
        return bool(self.record.settings.get("final_newline")) if self.record else True

    def get_format_settings(self) -> dict[str, bool]:
        """Return the text format's options that are set, as `StateTokenizer` arguments and as record settings."""
        return {"final_newline": True} if self.final_newline else {}

    def get_default_max_length(self) -> int | None:
        """Return the default of --max-length, or None for the backbone's context length."""
        if self.record:
            return self.record.settings.get("max_length")
        context_length = read_json(self.config_directory / "config.json").get("max_position_embeddings")
        return min(context_length or PUBLISHED_MAX_LENGTH, PUBLISHED_MAX_LENGTH)

    def compute_settings(self) -> Settings:
        """Return the digests of the files, and the text format. An absent key means the checkpoint's own, or false."""
        settings: Settings = {"model": hash_model_files(self.directory)}
        if self.config_directory != self.directory:
            settings["config"] = hash_file_set(self.config_directory, {self.config_directory / "config.json"})
        if self.tokenizer_directory != self.directory:
            settings["tokenizer"] = hash_file_set(
                self.tokenizer_directory, find_tokenizer_files(self.tokenizer_directory)
            )
        return settings | self.get_format_settings()


def locate_checkpoint(name: str) -> Path:
    return locate_model(name, weights=WEIGHT_PATTERNS)
