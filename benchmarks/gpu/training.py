"""Twenty steps of each reference training preset. The times include loading, validation and one checkpoint."""

import random
from functools import partial
from unittest.mock import patch

from benchmarks.gpu.setup import Setup, measure_call
from sdlm.console import print_table
from sdlm.harness import training
from sdlm.harness.models.runtime import release_gpu_memory

STEP_COUNT = 20
TINY_NETWORK = {"width": 16, "batch_size": 2, "updates": 1}


# Random weights give only unparsable answers. With their equal rewards GRPO would skip the backward pass.
@patch("sdlm.harness.training.cell.trainer.compute_reward", lambda *_: random.random())
def run_benchmark(setup: Setup) -> None:
    cell_options = {"model": str(setup.cell_model / "base"), "first_stage": 3}
    grpo_options = cell_options | {"adapter": str(setup.cell_model / "adapter"), "prompt": "default"}
    tiny_cell_options = {"batch_size": 1, "accumulation": 1, "empties": 2}
    jobs = [  # a label, the function, the preset, its options, and further options for --tiny
        ("cell SFT, stage 3", training.train_cell, "ctrl_nobt", cell_options | {"grpo_steps": 0}, tiny_cell_options),
        (
            "cell GRPO, stage 3",
            training.train_cell,
            "ctrl_nobt",
            grpo_options | {"first_phase": "grpo"},
            tiny_cell_options,
        ),
        ("selector", training.train_selector, "reference", {"model": str(setup.selector_model)}, {"max_length": 256}),
        ("diffusion", training.train_diffusion, "transformer", {}, TINY_NETWORK),
    ]
    rows, step_count = [], 1 if setup.is_tiny else STEP_COUNT
    for index, (label, train, preset, options, tiny_options) in enumerate(jobs):
        release_gpu_memory()
        options = options | {
            "max_steps": step_count,
            "validation_rows": 8,
            "output_dir": setup.directory / f"run-{index}",
        }
        run = measure_call(partial(train, preset, setup.release, **options | (tiny_options if setup.is_tiny else {})))
        loss = run.result.history[-1].loss
        rows.append([label, preset, str(step_count), f"{run.seconds:.1f} s", run.peak_memory, f"{loss:.3g}"])
    print_table(["training", "preset", "steps", "time", "peak memory", "mean loss"], rows, text_column_count=2)
