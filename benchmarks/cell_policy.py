"""Time the cell policy against a baseline that answers one cell at a time, with a rank-32 adapter."""

import tempfile
from functools import partial
from pathlib import Path

import click
import torch

from benchmarks.timing import measure_min_seconds, print_ratios
from sdlm.harness.api.options import RuntimeConfig
from sdlm.harness.models.language_model import LanguageModel
from sdlm.harness.models.runtime import Runtime
from sdlm.harness.policies.cell.answers import Decoding
from sdlm.harness.policies.cell.decoding import complete_prompts
from sdlm.harness.policies.cell.policy import ModelPolicy
from sdlm.harness.policies.cell.prompts import Prompter
from sdlm.harness.policies.cell.template import Template, read_template
from sdlm.harness.policies.cell.transformers_backend import load_model
from sdlm.sudoku.generator import generate_minimal_puzzles
from sdlm.sudoku.rng import create_keys
from tests.language_models import SMOL, generate_reference_answer, load_reference_model, save_adapter


def generate_with_transformers(model: torch.nn.Module, prompt: list[int], decoding: Decoding) -> list[int]:
    tokens = torch.tensor([prompt], device=model.device)
    settings = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": None, "pad_token_id": 0}
    output = model.generate(
        tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=decoding.max_tokens, **settings
    )
    return output[0, len(prompt) :].tolist()


BASELINES = ((0, "generate", generate_with_transformers), (3, "uncached passes", generate_reference_answer))


@click.command(help=__doc__)
@click.option("--model", "model_name", default=SMOL)
@click.option("--dtype", default="bfloat16")
@click.option("--prompt", default="default")
@click.option("--grids", "grid_count", default=4, help="Number of puzzles for sdlm. The default is one chunk of a run.")
@click.option("--cells", "cell_count", default=2, help="Number of cells for the baseline.")
@click.option("--tokens", "token_count", default=12, help="Length of every answer. The default is a trained policy's.")
def main(model_name: str, dtype: str, prompt: str, grid_count: int, cell_count: int, token_count: int) -> None:
    runtime = Runtime.from_config(RuntimeConfig(backend="transformers", dtype=dtype))
    model = LanguageModel.from_name(model_name, False)
    with tempfile.TemporaryDirectory() as directory:
        adapter = save_adapter(model.directory, Path(directory), std=0.005, r=32, lora_alpha=64)
        tree_model = load_model(model.directory, adapter, runtime)
        reference_model = load_reference_model(model.directory, adapter, getattr(torch, dtype), runtime.device)
    prompter = Prompter(Template(read_template(prompt), prompt), model.load_tokenizer())
    puzzles = generate_minimal_puzzles(create_keys("timing", range(grid_count)))
    cell_prompts, rows = prompter.encode_prompts(puzzles[:1], 3)[0][:cell_count], []
    for latent_steps, baseline_name, generate_answer in BASELINES:
        decoding = Decoding(latent_steps, frozenset(), max_tokens=token_count)
        backend = partial(complete_prompts, tree_model, decoding=decoding, batch_tokens=runtime.batch_tokens)
        baseline_calls = [partial(generate_answer, reference_model, cell, decoding) for cell in cell_prompts]
        equal_count = sum(
            answer == call() for answer, call in zip(backend([cell_prompts]), baseline_calls, strict=True)
        )
        assert dtype != "float32" or equal_count == cell_count, "the answers differ"
        policy = ModelPolicy(prompter, 3, decoding, model.context_length, backend)
        cell_seconds = measure_min_seconds(partial(policy.sets, puzzles), 2) / (puzzles == 0).sum()
        baseline_seconds = min(measure_min_seconds(call, 1) for call in baseline_calls)
        label = f"a cell, {latent_steps} latent steps ({equal_count} of {cell_count} answers equal)"
        rows.append((label, cell_seconds, baseline_name, baseline_seconds))
    hardware = torch.cuda.get_device_name() if runtime.device == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"{model_name}, {dtype}, {hardware}, torch {torch.__version__}, prompts of {len(cell_prompts[0])} tokens")
    print_ratios(rows)


if __name__ == "__main__":
    main()
