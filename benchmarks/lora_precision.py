"""Count the answers that change when a LoRA is rounded to bfloat16, beside those that its GRPO updates changed.

A small model is trained from scratch. A rank-32 LoRA on it then gets SFT, and GRPO at the reference learning rate. All
answers are computed in float32, so that only the adapter's weights differ.
"""

import shutil
import tempfile
from pathlib import Path

import click
import numpy as np
import pyarrow.parquet as pq
import torch
from safetensors.torch import load_file, save_file

from sdlm.console import print_table
from sdlm.harness import evaluate
from sdlm.harness.models.adapters import WEIGHTS_FILE
from sdlm.harness.training import train_cell


def round_adapter(adapter: Path, output_directory: Path) -> Path:
    weights = {name: weight.bfloat16().float() for name, weight in load_file(adapter / WEIGHTS_FILE).items()}
    save_file(weights, shutil.copytree(adapter, output_directory) / WEIGHTS_FILE)
    return output_directory


def read_weights(adapter: Path) -> torch.Tensor:
    return torch.cat([weight.flatten() for weight in load_file(adapter / WEIGHTS_FILE).values()])


def compute_answers(adapter: Path, data: Path, runs_directory: Path) -> np.ndarray:
    options = {"mode": "sets", "dtype": "float32", "backend": "transformers", "empties": 20, "limit": 768}
    (run,) = evaluate(split="validation", data=data, adapter=adapter, runs_dir=runs_directory, **options)
    return np.concatenate(pq.read_table(run.path / "answers.parquet")["texts"].to_pylist())


@click.command(help=__doc__)
@click.option("--data", type=click.Path(path_type=Path), default="release")
@click.option("--grpo-steps", default=20)
def main(data: Path, grpo_steps: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        options = {"data": data, "output_dir": directory, "last_stage": 1, "validation_rows": 8, "grpo_steps": 0}
        base = train_cell("tiny", name="base", sft_steps=1000, **options).checkpoint
        options |= {"model": base, "rank": 32}
        sft = train_cell("ctrl_nobt", name="sft", sft_steps=50, **options).checkpoint
        options |= {"adapter": sft, "first_phase": "grpo", "grpo_steps": grpo_steps}
        grpo = train_cell("ctrl_nobt", name="grpo", **options).checkpoint
        adapters = [sft, grpo, round_adapter(grpo, directory / "rounded")]
        weights = list(map(read_weights, adapters))
        answers = [compute_answers(adapter, data, directory / "runs") for adapter in adapters]
    rows = [
        [
            change,
            f"{(weights[index + 1] - weights[index]).square().mean().sqrt():.1e}",
            f"{(answers[index + 1] != answers[index]).sum():,} of {len(answers[index]):,}",
        ]
        for index, change in enumerate([f"{grpo_steps} GRPO steps", "rounding to bfloat16"])
    ]
    print(f"The SFT adapter gives {len(set(answers[0]))} distinct answers.")
    print_table(["change", "RMS change of a weight", "changed answers"], rows)


if __name__ == "__main__":
    main()
