"""Small real models with random weights, and a reference implementation of the cell policy."""

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen2Config

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPU_MARKS = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
DEVICES = ["cpu", pytest.param("cuda", marks=GPU_MARKS)]


def save_tiny_qwen(directory, seed=0, **config_overrides):
    """Save a model with large weights, so that answers depend on the whole prompt, and with 10% stop tokens."""
    corpus = ['{"values":[1,2]} the stage of an empty cell, row, column and box in this grid'] * 9
    tokenizer = AutoTokenizer.from_pretrained(SMOL).train_new_from_iterator(corpus, 384, show_progress=False)
    shape = {"hidden_size": 128, "intermediate_size": 96, "num_hidden_layers": 2}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 1024}
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(
        Qwen2Config(vocab_size=384, initializer_range=0.15, **shape | config_overrides)
    )
    model.generation_config.update(eos_token_id=list(range(120, 240, 3)), repetition_penalty=1.5)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def save_adapter(base, directory, seed=0, std=0.05, **settings):
    """Save a LoRA adapter whose B matrices are random with deviation `std`, since a new adapter has no effect."""
    torch.manual_seed(seed)
    config = LoraConfig(**{"r": 8, "lora_alpha": 16, "target_modules": "all-linear"} | settings)
    model = get_peft_model(
        AutoModelForCausalLM.from_pretrained(str(base), dtype=torch.float32, use_kernels=False), config
    )
    for name, weight in model.named_parameters():
        if "lora_B" in name or ("lora_A" in name and not weight.any()):  # MiCA zeroes A instead
            torch.nn.init.normal_(weight, std=std)
    model.save_pretrained(directory)
    return directory


def load_reference_model(base, adapter=None, dtype=torch.float32, device="cpu"):
    model = AutoModelForCausalLM.from_pretrained(str(base), dtype=dtype, use_kernels=False)
    if adapter:
        model = PeftModel.from_pretrained(model, str(adapter), is_trainable=True).get_base_model()
    return model.to(device).eval()


def compute_reference_logits(model, tokens, latent_steps):
    """Return the next token's logits, from `latent_steps + 1` uncached passes."""
    inputs = model.get_input_embeddings()(torch.tensor([tokens], device=model.device))
    for _ in range(latent_steps):
        hidden_state = model.base_model(inputs_embeds=inputs, use_cache=False).last_hidden_state[:, -1:]
        inputs = torch.cat([inputs, hidden_state], dim=1)
    return model(inputs_embeds=inputs, use_cache=False, logits_to_keep=1).logits[0, -1]


@torch.no_grad()
def generate_reference_answer(model, prompt, decoding):
    answer = []
    while len(answer) < decoding.max_tokens and not (answer and answer[-1] in decoding.stop_token_ids):
        logits = compute_reference_logits(model, prompt + answer, decoding.latent_steps)
        allowed = decoding.grammar.get_allowed_tokens(answer) if decoding.grammar else range(len(logits))
        answer.append(allowed[int(logits[list(allowed)].argmax())])
    return answer


def backpropagate_reference_loss(model, prompts, answers, latent_steps):
    """Return the mean cross-entropy of the tokens of `answers`, and accumulate its gradients one token at a time."""
    pairs = [pair for cells in zip(prompts, answers, strict=True) for pair in zip(*cells, strict=True)]
    token_count, total_loss = sum(len(answer) for _, answer in pairs), 0
    for prompt, answer in pairs:
        for index, token in enumerate(answer):
            logits = compute_reference_logits(model, prompt + answer[:index], latent_steps)
            loss = -logits.float().log_softmax(0)[token] / token_count
            loss.backward()
            total_loss += loss.item()
    return total_loss
