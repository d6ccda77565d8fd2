"""A selector that is small enough to train from random weights on a CPU: a Qwen3 with one token for each literal.

With the standard initialization, it stays at chance for many minutes. It is therefore initialized to copy its input:
attention is uniform and passes embeddings through unchanged, and a variable's two literals and its class share one
random vector. This favors frequent variables, but noise keeps it near chance until it is trained.
"""

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import AutoModel, PreTrainedTokenizerFast, Qwen3Config

from ...policies.selector.network import PUBLISHED_CLASS_COUNT, SelectorHead, SelectorNetwork
from ..config import SelectorSettings

HEAD_DIMENSION = 32
LITERALS = range(1 - PUBLISHED_CLASS_COUNT, PUBLISHED_CLASS_COUNT)  # the tokens after the unknown token


def create_scratch_tokenizer() -> PreTrainedTokenizerFast:
    tokens = ["<other>", *map(str, LITERALS)]
    tokenizer = Tokenizer(models.WordLevel({token: token_id for token_id, token in enumerate(tokens)}, "<other>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"p cnf.*|\S+"), "removed", invert=True)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="<other>")


@torch.no_grad()
def create_scratch_network(settings: SelectorSettings) -> SelectorNetwork:
    config = Qwen3Config(
        vocab_size=1 + len(LITERALS),
        hidden_size=settings.width,
        intermediate_size=settings.width,
        num_hidden_layers=settings.layers,
        num_attention_heads=settings.width // HEAD_DIMENSION,
        num_key_value_heads=settings.width // HEAD_DIMENSION,
        head_dim=HEAD_DIMENSION,
        max_position_embeddings=settings.max_length,
        initializer_range=settings.width**-0.5,
    )
    backbone, head = AutoModel.from_config(config), SelectorHead(settings.width)
    variable_vectors = torch.randn(PUBLISHED_CLASS_COUNT, settings.width)
    variable_vectors[0] /= 100  # the pooled token is a 0, whose attention output should outweigh its embedding
    backbone.embed_tokens.weight[1:] = variable_vectors[torch.tensor(LITERALS).abs()]
    head.head.weight.copy_(variable_vectors / 4)
    for layer in backbone.layers:
        layer.self_attn.q_norm.weight.zero_()
        torch.nn.init.eye_(layer.self_attn.v_proj.weight)
        torch.nn.init.eye_(layer.self_attn.o_proj.weight)
        layer.mlp.down_proj.weight.zero_()
    return SelectorNetwork(backbone, head)
