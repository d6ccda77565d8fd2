"""A language model's configuration and tokenizer, which are available without loading its weights."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sdlm.errors import InputError

from .files import LATENT_STATE_PATTERN, hash_model_files, locate_model, read_json, translate_load_errors
from .tokenizer_files import merge_directories, read_chat_template, select_directories

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend


def check_latent_mode(name: str, directory: Path) -> None:
    """Raise InputError if the checkpoint `name` in `directory` was trained in an unsupported latent mode."""
    if file := min(directory.glob(LATENT_STATE_PATTERN), default=None):
        raise InputError(
            f"{name} has {file.name}, the weights of a latent mode that sdlm does not compute, and would get a wrong "
            "score without them. Use a checkpoint that was trained in the recurrent_hidden mode."
        )


@dataclass(frozen=True)
class LanguageModel:
    name: str
    directory: Path
    digest: str
    trust_remote_code: bool

    @staticmethod
    def from_name(name: str, trust_remote_code: bool) -> LanguageModel:
        """Return the model at the path or Hub id `name`, after downloading, validating and hashing its files."""
        directory = locate_model(name)
        if (directory / "adapter_config.json").exists():
            raise InputError(f"{name} is an adapter. Pass it as --adapter, and its base model as --model.")
        read_json(directory / "config.json")
        check_latent_mode(name, directory)
        if not any(directory.glob("*.safetensors")):
            raise InputError(f"{name} has no .safetensors weights. Convert them: sdlm does not load pickles.")
        return LanguageModel(name, directory, hash_model_files(directory), trust_remote_code)

    @cached_property
    def config(self) -> PreTrainedConfig:
        from transformers import AutoConfig

        with translate_load_errors(self.directory):
            return AutoConfig.from_pretrained(self.directory, trust_remote_code=self.trust_remote_code)

    @property
    def text_config(self) -> PreTrainedConfig:
        """The config that has the hidden size, vocabulary size and context length. A multimodal model nests it."""
        return self.config.get_text_config()

    @property
    def context_length(self) -> int:
        return int(getattr(self.text_config, "max_position_embeddings", 0) or 2**31)

    def load_tokenizer(self, adapter: Path | None = None) -> TokenizersBackend:
        """Return the tokenizer. Tokenizer files and a chat template in the directory `adapter` take precedence."""
        directories = select_directories(self.directory, adapter)
        with translate_load_errors(directories[-1]), merge_directories(directories) as directory:
            tokenizer = self.read_tokenizer_directory(directory)
            templates = (read_chat_template(source, adapter) for source in reversed(directories))
            tokenizer.chat_template = next(filter(None, templates), tokenizer.chat_template)
        return tokenizer

    def read_tokenizer_directory(self, directory: Path) -> TokenizersBackend:
        """Return the tokenizer that transformers loads from `directory` alone."""
        from transformers import AutoTokenizer

        # Some models name a tokenizer class that corrupts their text. transformers corrects it by the model's type or
        # Hub name, and a directory may record neither.
        config = copy(self.config)
        config.name_or_path = self.name
        tokenizer = AutoTokenizer.from_pretrained(
            directory, config=config, mistral_format=False, trust_remote_code=self.trust_remote_code
        )
        if not tokenizer.encode("1", add_special_tokens=False) or tokenizer.eos_token_id is None:
            raise ValueError("its tokenizer files are missing, or define no EOS token")
        return tokenizer

    def read_stop_token_ids(self, tokenizer: TokenizersBackend) -> frozenset[int]:
        """Return the EOS ids of `tokenizer` and of generation_config.json, whose other settings are ignored."""
        path = self.directory / "generation_config.json"
        eos_ids = read_json(path).get("eos_token_id") if path.exists() else None
        return frozenset({tokenizer.eos_token_id, *(eos_ids if isinstance(eos_ids, list) else [eos_ids])} - {None})

    def create_meta_model(self) -> PreTrainedModel:
        """Return the model on the meta device, where parameters have shapes but no data."""
        import torch
        from transformers import AutoModelForCausalLM

        with translate_load_errors(self.directory), torch.device("meta"):
            return AutoModelForCausalLM.from_config(self.config, trust_remote_code=self.trust_remote_code)
