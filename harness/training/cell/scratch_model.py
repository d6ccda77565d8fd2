"""A language model that is small enough to learn the curriculum from random weights on a CPU.

Three choices shorten the plateau before a transformer starts to learn this task:

- One token encodes a cell and its digit, so the model need not infer a cell from its position.
- A token's embedding is initialized to the sum of random vectors for its row, its column and its digit.
- Key projections are initialized equal to query projections, so a position initially attends to similar ones.

Nothing encodes boxes or the rules of Sudoku. All weights are trained.
"""

import re
from itertools import product

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel, PreTrainedTokenizerFast

from ...policies.cell.answers import ANSWER_PREFIX
from ...policies.cell.tree_attention import TREE_ATTENTION

SCRATCH_PROMPT = """{% block system %}stage{{ stage }}
{% for r in range(9) %}{% for c in range(9) if rows[r][c] %}
r{{ r + 1 }}c{{ c + 1 }}={{ rows[r][c] }}{% endfor %}{% endfor %}
{% for r, c in empties %}r{{ r }}c{{ c }}=0 {% endfor %}{% endblock %}
{% block user %}r{{ row }}c{{ column }}=?{% endblock %}
"""
HEAD_DIMENSION = 32
ROPE_THETA = 1e30  # rotates few dimensions, because the tokens already encode their cells' coordinates
DIGITS = "123456789"


def create_scratch_tokenizer() -> PreTrainedTokenizerFast:
    tokens = ["<unknown>", "<end>", "stage1", "stage2", "stage3", ANSWER_PREFIX, "]}"]
    tokens += [prefix + digit for prefix in (ANSWER_PREFIX, ",") for digit in DIGITS]
    tokens += [f"r{row}c{column}={digit}" for row, column, digit in product(DIGITS, DIGITS, f"?0{DIGITS}")]
    tokenizer = Tokenizer(models.WordLevel({token: token_id for token_id, token in enumerate(tokens)}, "<unknown>"))
    token_pattern = Regex(r'r\dc\d=.|stage\d|\{"values":\[\d?|,\d|\]\}|\S')
    tokenizer.pre_tokenizer = pre_tokenizers.Split(token_pattern, "removed", invert=True)
    tokenizer.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>", unk_token="<unknown>")


@torch.no_grad()
def create_scratch_model(tokenizer: PreTrainedTokenizerFast, width: int, layer_count: int) -> PreTrainedModel:
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layer_count,
        num_attention_heads=width // HEAD_DIMENSION,
        max_position_embeddings=256,
        rope_parameters={"rope_type": "default", "rope_theta": ROPE_THETA},
        initializer_range=width**-0.5,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = AutoModelForCausalLM.from_config(config, attn_implementation=TREE_ATTENTION)
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    model.get_input_embeddings().weight.copy_(create_embeddings(tokens, width))
    for layer in model.base_model.layers:
        layer.self_attn.k_proj.weight.copy_(layer.self_attn.q_proj.weight)
    return model


def create_embeddings(tokens: list[str], width: int) -> torch.Tensor:
    """Return an embedding for each of `tokens`. That of a cell is a sum of vectors for its row, column and digit.

    Each has unit variance, like the hidden states that latent steps feed back as embeddings.
    """
    token_parts = [re.findall(r"^r\d|c\d|=.", token) or [token] for token in tokens]
    vectors = {part: torch.randn(width) for part in sorted({part for parts in token_parts for part in parts})}
    return torch.stack(
        [torch.stack([vectors[part] for part in parts]).sum(dim=0) / len(parts) ** 0.5 for parts in token_parts]
    )
