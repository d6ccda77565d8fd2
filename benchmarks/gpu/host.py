"""The host's time for a cell, with a model of negligible size, against tokenizing that cell's whole prompt."""

import os
import time
from functools import partial
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from benchmarks.gpu.cell import ANSWER_TOKENS, create_puzzles
from benchmarks.gpu.models import TINY_SHAPE, create_cell_tokenizer, create_shape
from benchmarks.gpu.setup import Setup
from benchmarks.timing import print_ratios
from sdlm.harness.models.flops import TransformerFlops
from sdlm.harness.policies.cell.answers import Decoding
from sdlm.harness.policies.cell.decoding import complete_prompts
from sdlm.harness.policies.cell.policy import ModelPolicy
from sdlm.harness.policies.cell.prompts import Prompter
from sdlm.harness.policies.cell.template import Template, read_template
from sdlm.harness.policies.cell.tree_attention import TREE_ATTENTION

NEGLIGIBLE_SHAPE = create_shape(TINY_SHAPE["vocab_size"], 8, 8, layers=1, heads=(1, 1), head_size=8)


def measure_cpu_seconds(function) -> float:
    """Return the CPU time of `function` without the libraries' thread pools, whose idle threads would spin."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    with patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):
        start_time = time.process_time()
        function()
        seconds = time.process_time() - start_time
    torch.set_num_threads(thread_count)
    return seconds


def run_benchmark(setup: Setup) -> None:
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(Qwen2Config(**NEGLIGIBLE_SHAPE), attn_implementation=TREE_ATTENTION).eval()
    # As on a GPU, the vocabulary's logits are not the host's work.
    model.set_output_embeddings(torch.nn.Linear(NEGLIGIBLE_SHAPE["hidden_size"], 16))
    prompter = Prompter(Template(read_template("default"), "default"), create_cell_tokenizer())
    decoding = Decoding(0, frozenset(), max_tokens=ANSWER_TOKENS)
    backend = partial(complete_prompts, model, decoding=decoding, batch_tokens=2**17)
    policy = ModelPolicy(prompter, 1, decoding, 1024, backend, TransformerFlops.from_model(model))
    timings = []
    for seed in range(1 if setup.is_tiny else 3):  # new puzzles each time, since the prompter has caches
        puzzles = create_puzzles(8 if setup.is_tiny else 256, seed)
        cell_seconds = measure_cpu_seconds(partial(policy.sets, puzzles))
        prompt_seconds = measure_cpu_seconds(
            partial(prompter.encode_prompts, create_puzzles(len(puzzles), -seed - 1), 1)
        )
        texts = [text for grid in puzzles.tolist() for text in prompter.render_prompts(grid, 1)]
        sample = texts[::8]
        baseline_seconds = measure_cpu_seconds(partial(prompter.encoder.encode_texts, sample, False)) / len(sample)
        timings.append([cell_seconds / len(texts), prompt_seconds / len(texts), baseline_seconds])
    cell_seconds, prompt_seconds, baseline_seconds = map(min, zip(*timings, strict=True))
    workloads = {"a cell, from grid to digit set": cell_seconds, "of which its prompt": prompt_seconds}
    print_ratios(
        [(name, seconds, "tokenizing a whole prompt", baseline_seconds) for name, seconds in workloads.items()]
    )
