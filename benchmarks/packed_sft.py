"""Time the packed SFT loss and its gradients against a reference that runs uncached passes for each token."""

import tempfile
from pathlib import Path

import click
import torch

from benchmarks.timing import measure_min_seconds, print_ratios
from sdlm import sudoku
from sdlm.harness.datasets.dataset import reveal_cells
from sdlm.harness.training.cell.initialization import InitialModel
from sdlm.harness.training.cell.losses import compute_sft_loss
from sdlm.harness.training.config import CellSettings
from sdlm.sudoku.generator import generate_minimal_puzzles
from sdlm.sudoku.rng import create_keys
from tests.language_models import SMOL, backpropagate_reference_loss, load_reference_model, save_adapter


@click.command(help=__doc__)
@click.option("--model", "model_name", default=SMOL)
@click.option("--dtype", default="float32")
@click.option("--device", default="cpu")
@click.option("--grids", "grid_count", default=1, help="Number of grids in the batch, with 20 empty cells each.")
@click.option("--latent-steps", default=3)
def main(model_name: str, dtype: str, device: str, grid_count: int, latent_steps: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        adapter = str(save_adapter(model_name, Path(directory), std=0.005, r=32, lora_alpha=64))
        initial_model = InitialModel.from_settings(
            CellSettings(model=model_name, adapter=adapter, prompt="default", dtype=dtype), device
        )
        packed_model = initial_model.load_model().get_base_model()
        reference_model = load_reference_model(model_name, adapter, getattr(torch, dtype), device)
    puzzles = generate_minimal_puzzles(create_keys("timing", range(grid_count)))
    puzzles = reveal_cells(puzzles, sudoku.solve(puzzles), 20)
    prompts, sets = initial_model.prompter.encode_prompts(puzzles, 3), sudoku.consistent_values(puzzles, 3)
    answers = [
        initial_model.prompter.encode_answers(row[grid == 0].tolist()) for grid, row in zip(puzzles, sets, strict=True)
    ]

    def run_step() -> float:
        loss = compute_sft_loss(packed_model, prompts, answers, latent_steps)
        loss.backward()
        return loss.item()

    cell_seconds = measure_min_seconds(run_step, 3) / (20 * grid_count)
    baseline_seconds = measure_min_seconds(
        lambda: backpropagate_reference_loss(reference_model, [prompts[0][:1]], [answers[0][:1]], latent_steps),
        1 if device == "cpu" else 2,
    )
    print(f"{model_name}, {dtype}, {device}, torch {torch.__version__}, prompts of {len(prompts[0][0])} tokens")
    print_ratios([(f"a cell, {latent_steps} latent steps", cell_seconds, "uncached passes", baseline_seconds)])


if __name__ == "__main__":
    main()
