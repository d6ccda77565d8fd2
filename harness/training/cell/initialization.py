"""The model that the curriculum starts from: a base model, an earlier checkpoint, or random weights."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from transformers import PreTrainedModel
from transformers.utils import logging

from sdlm.errors import InputError

from ...api.options import RuntimeConfig
from ...models.adapter_check import check_adapter
from ...models.adapters import Adapter
from ...models.checkpoints import CheckpointRecord
from ...models.files import find_tokenizer_files, resolve_model_path
from ...models.language_model import LanguageModel
from ...models.runtime import Runtime
from ...models.tokenizer_files import has_overrides
from ...models.weights import find_weights
from ...policies.cell.compatibility import check_training_logits
from ...policies.cell.prompts import Prompter
from ...policies.cell.template import Template, read_template
from ...policies.cell.transformers_backend import load_model, optimize_model
from ..config import SCRATCH, CellSettings
from .scratch_model import SCRATCH_PROMPT, create_scratch_model, create_scratch_tokenizer

if TYPE_CHECKING:
    from peft import PeftModel

DEFAULT_LORA_RANK = 32


@dataclass(frozen=True)
class InitialModel:
    settings: CellSettings  # with `rank` resolved
    runtime: Runtime
    base: LanguageModel | None  # None for a model from scratch
    adapter: Adapter | None
    prompt: str  # the template's text
    prompter: Prompter
    records: dict[Path, CheckpointRecord]  # of `base` and `adapter`, if sdlm trained them

    @classmethod
    def from_settings(cls, settings: CellSettings, device: str) -> Self:
        """Locate and validate the model of `settings`, without loading its weights."""
        runtime = Runtime.from_config(RuntimeConfig(backend="transformers", device=device, dtype=settings.dtype))
        float32_runtime = replace(runtime, dtype="float32")  # for training all weights
        if settings.model == SCRATCH:
            if settings.rank or settings.adapter or settings.prompt:
                raise InputError("--rank, --adapter and --prompt do not apply to a model from scratch. Pass a --model.")
            prompter = Prompter(Template(SCRATCH_PROMPT, SCRATCH), create_scratch_tokenizer())
            return cls(replace(settings, rank=0), float32_runtime, None, None, SCRATCH_PROMPT, prompter, {})

        base, adapter = weights = find_weights(settings.model, settings.adapter, runtime)
        records = weights.read_records()
        if settings.rank is None:
            is_full_model_checkpoint = base.directory in records and not adapter
            settings = replace(settings, rank=0 if is_full_model_checkpoint else DEFAULT_LORA_RANK)
        if adapter and not settings.rank:
            raise InputError(f"--rank 0 trains all weights, but {adapter.name} is an adapter. Remove one of them.")
        if adapter:
            check_adapter(adapter, base, "transformers")
        prompt = resolve_prompt(settings.prompt, adapter, records)
        tokenizer = weights.load_tokenizer()
        prompter = Prompter(Template(prompt, settings.prompt or "default"), tokenizer)
        return cls(settings, runtime if settings.rank else float32_runtime, base, adapter, prompt, prompter, records)

    def load_model(self) -> PreTrainedModel | PeftModel:
        """Return the model to train, which is a PeftModel unless the rank is 0."""
        settings = self.settings
        if self.base is None:
            model = create_scratch_model(self.prompter.tokenizer, settings.width, settings.layers)
            return model.to(self.runtime.device)
        model = load_model(self.base.directory, None, self.runtime)
        check_training_logits(model)
        if self.runtime.is_cuda:
            optimize_model(model, is_frozen=False)
        if not settings.rank:
            return model
        from peft import LoraConfig, PeftModel, get_peft_model

        if self.adapter:
            peft_model = PeftModel.from_pretrained(model, str(self.adapter.directory), is_trainable=True)
        else:
            lora_config = LoraConfig(
                r=settings.rank,
                lora_alpha=settings.alpha,
                lora_dropout=settings.dropout,
                target_modules="all-linear",
                task_type="CAUSAL_LM",
            )
            peft_model = get_peft_model(model, lora_config)
        peft_model.peft_config["default"].base_model_name_or_path = resolve_model_path(self.base.name)
        return peft_model

    def save_model(self, model: PreTrainedModel | PeftModel, directory: Path) -> None:
        """Write `model` to `directory`, with the tokenizer unless the base model's defaults reproduce it."""
        if self.settings.rank:
            has_embeddings = bool(self.adapter and self.adapter.has_embedding_weights(model))
            model.save_pretrained(directory, save_embedding_layers=has_embeddings)
            (directory / "README.md").unlink(missing_ok=True)  # peft's empty model card
        else:
            logging.disable_progress_bar()
            model.save_pretrained(directory)
        has_adapter_tokenizer = self.adapter and find_tokenizer_files(self.adapter.directory)
        if not self.settings.rank or has_adapter_tokenizer or (self.base and has_overrides(self.base.directory, None)):
            self.prompter.tokenizer.save_pretrained(directory)


def resolve_prompt(template_name: str | None, adapter: Adapter | None, records: dict[Path, CheckpointRecord]) -> str:
    """Return the text of `template_name`, else the prompt in the last of `records`, else the built-in prompt."""
    if template_name:
        return read_template(template_name)
    if adapter and not adapter.record:
        raise InputError(
            f"{adapter.name} does not record its prompt. Pass --prompt (the built-in prompt is `default`)."
        )
    recorded_prompts: list[str] = [record.settings["prompt"] for record in records.values()]
    return recorded_prompts[-1] if recorded_prompts else read_template("default")
