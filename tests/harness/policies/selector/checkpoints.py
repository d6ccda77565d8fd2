"""A tiny Qwen3 selector that is saved in the published layout, with the reference forward pass."""

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

TINY_CONFIG = {
    "vocab_size": 32,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,
}


def create_tokenizer(padding_side="right"):
    """Return a tokenizer that splits DIMACS like Qwen's: one token per digit, and one for a space and a minus sign."""
    tokens = ["<pad>", "<unk>", *"0123456789", " ", "\n", "-", " -", "p", " cnf"]
    tokenizer = Tokenizer(models.WordLevel({token: token_id for token_id, token in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r" cnf| -|[\s\S]"), "isolated")
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", padding_side=padding_side)


class PublishedSelector(torch.nn.Module):
    def __init__(self, class_count=601, config=TINY_CONFIG):
        super().__init__()
        torch.manual_seed(0)
        self.base = Qwen3ForCausalLM(Qwen3Config(**config, tie_word_embeddings=True))
        self.norm = torch.nn.LayerNorm(config["hidden_size"])
        self.head = torch.nn.Linear(config["hidden_size"], class_count)
        for name, weight in self.named_parameters():
            if "norm" in name:  # with its default weights, an omitted norm would barely change the logits
                torch.nn.init.uniform_(weight, 0.5, 1.5)

    @torch.inference_mode()
    def forward(self, text, tokenizer):
        input_ids = tokenizer(text, return_tensors="pt")["input_ids"].to(self.base.device)
        hidden_states = self.base(input_ids, output_hidden_states=True, use_cache=False).hidden_states[-1]
        return self.head(self.norm(hidden_states[0, -1]))

    def save_checkpoint(self, directory, padding_side="right"):
        self.base.config.save_pretrained(directory)
        create_tokenizer(padding_side).save_pretrained(directory)
        torch.save(self.state_dict(), directory / "pytorch_model.bin")
        return directory
