"""Models with random weights in the shapes of the reference models, and tokenizers that split text as theirs do."""

from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Qwen2Config, Qwen2Tokenizer
from transformers.utils import logging

from sdlm.harness.policies.cell.answers import FULL_DIGIT_SET, format_answer
from sdlm.harness.policies.cell.template import read_template
from tests.harness.policies.selector.checkpoints import PublishedSelector


def create_shape(
    vocabulary: int, width: int, mlp_width: int, layers: int, heads: tuple[int, int], head_size: int
) -> dict:
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "head_dim": head_size,
        "max_position_embeddings": 32_768,
        "initializer_range": width**-0.5,  # large enough that an answer depends on its whole prompt
    }


QWEN25_15B = create_shape(151_936, 1536, 8960, layers=28, heads=(12, 2), head_size=128)
QWEN3_06B = create_shape(151_936, 1024, 3072, layers=28, heads=(16, 8), head_size=128)
TINY_SHAPE = create_shape(512, 32, 64, layers=1, heads=(2, 1), head_size=16)
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def create_cell_tokenizer() -> Qwen2Tokenizer:
    """Return Qwen's tokenizer with a small vocabulary, in which each word of the default prompt is one token."""
    corpus = [read_template("default"), format_answer(FULL_DIGIT_SET), "system\nuser\nassistant\nCell r1c1\ncell:\n"]
    tokenizer = Qwen2Tokenizer(eos_token="<|im_end|>").train_new_from_iterator(
        corpus, TINY_SHAPE["vocab_size"], new_special_tokens=["<|im_start|>"], show_progress=False
    )
    tokenizer.chat_template = CHAT_TEMPLATE
    return tokenizer


def save_cell_model(directory: Path, shape: dict, dtype: str) -> Path:
    """Save `base`, and a rank-32 `adapter` of all its linear layers."""
    logging.disable_progress_bar()
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(Qwen2Config(**shape), dtype=getattr(torch, dtype))
    model.save_pretrained(directory / "base")
    create_cell_tokenizer().save_pretrained(directory / "base")
    model.name_or_path = str(directory / "base")
    model = get_peft_model(model, LoraConfig(r=32, lora_alpha=64, target_modules="all-linear"))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.02)
    model.save_pretrained(directory / "adapter", save_embedding_layers=False)
    return directory


def create_selector_model(shape: dict, dtype: str) -> PublishedSelector:
    """Return the same weights on every call."""
    model = PublishedSelector(config=shape)
    for weight in model.parameters():  # `to` would also round the rotary frequencies, which loading never does
        weight.data = weight.data.to(getattr(torch, dtype))
    return model


def save_selector_model(directory: Path, shape: dict, dtype: str) -> Path:
    return create_selector_model(shape, dtype).save_checkpoint(directory)
