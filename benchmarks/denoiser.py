"""Time the recurrent denoiser's training and decoding on one core: compiled, eager, and beside a baseline.

Times are CPU time for one pass on one puzzle. Training counts only the passes with gradients, although its time also
covers the optimizer and sdlm's passes without gradients. All weights are random, so no trajectory halts.
"""

import runpy
import time
from argparse import Namespace
from collections.abc import Callable

import click
import torch

from benchmarks.timing import print_ratios
from sdlm.harness.policies.diffusion.trajectories import RecurrentDecoding, RecurrentPolicy
from sdlm.harness.training.config import DiffusionSettings
from sdlm.harness.training.data import TrainingPuzzles
from sdlm.harness.training.diffusion.recurrent import RecurrentTrainer
from sdlm.harness.training.loop import StepInputs
from sdlm.sudoku.rng import create_keys

PUZZLE_COUNT, DECODING_PASSES, UPDATE_COUNT = 16, 64, 8
BASELINE_WIDTH = 32
BASELINE_ARGUMENTS = Namespace(batch=16, passes=4, unroll=2, min_length=16, max_length=64, max_signal=0.8)


def measure_pass_seconds(function: Callable[[], object], pass_count: int) -> float:
    function()  # compiles
    start_time = time.process_time()
    function()
    return (time.process_time() - start_time) / pass_count


def measure_sdlm(pool: TrainingPuzzles) -> tuple[float, float]:
    """Return the seconds for a pass of training and of decoding with the preset `recurrent`."""
    settings, _ = DiffusionSettings.from_preset("recurrent", {"updates": UPDATE_COUNT})
    trainer = RecurrentTrainer(settings, pool, pool.validation, torch.device("cpu"))
    optimizer, keys = torch.optim.Muon(trainer.model.parameters(), lr=1e-6), create_keys("", range(settings.batch_size))

    def run_training_step() -> None:
        for update in trainer.generate_updates(StepInputs(keys[:1], keys[None], {})):
            update.loss_functions[0]().backward()
            torch.nn.utils.clip_grad_norm_(trainer.model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()

    policy = RecurrentPolicy(trainer.network, RecurrentDecoding(DECODING_PASSES // settings.loops))
    return (
        measure_pass_seconds(run_training_step, UPDATE_COUNT * settings.batch_size * settings.unroll * settings.loops),
        measure_pass_seconds(lambda: policy.boards(pool.puzzles[:PUZZLE_COUNT]), PUZZLE_COUNT * DECODING_PASSES),
    )


def measure_baseline(pool: TrainingPuzzles, path: str) -> tuple[float, float]:
    """Return the same for the baseline's compiled network with its default settings."""
    baseline, arguments = runpy.run_path(path), BASELINE_ARGUMENTS
    network = baseline["Structured"](BASELINE_WIDTH, 1)
    block, state = torch.compile(network, dynamic=False), torch.zeros(arguments.batch, *network.state_shape)
    data = {"puzzles": torch.from_numpy(pool.puzzles), "solutions": torch.from_numpy(pool.solutions)}
    run_update, _ = baseline["build_update"](network, block, data, state, torch.tensor(1e-6), arguments)
    grids = [values[:PUZZLE_COUNT].long() for values in data.values()]
    training_passes = UPDATE_COUNT * arguments.batch * arguments.unroll * arguments.passes
    return (
        measure_pass_seconds(lambda: [run_update() for _ in range(UPDATE_COUNT)], training_passes),
        measure_pass_seconds(
            lambda: baseline["score_puzzles"](block, state, arguments, *grids, [DECODING_PASSES], 1),
            PUZZLE_COUNT * DECODING_PASSES,
        ),
    )


@click.command(help=__doc__)
@click.option("--data", "release", default="release", help="The release to train on.")
@click.option(
    "--baseline",
    "baseline_path",
    type=click.Path(exists=True),
    help="A script with the class Structured and the functions build_update and score_puzzles.",
)
def main(release: str, baseline_path: str | None) -> None:
    torch.set_num_threads(1)
    pool = TrainingPuzzles.from_release(release)
    seconds = measure_sdlm(pool)
    with torch.compiler.set_stance("force_eager"):
        baselines = {"the same, not compiled": measure_sdlm(pool)}
    if baseline_path:
        baselines[f"the baseline of width {BASELINE_WIDTH}"] = measure_baseline(pool, baseline_path)
    print_ratios(
        [
            (workload, seconds[index], name, baseline_seconds[index])
            for index, workload in enumerate(("a pass of training", "a pass of decoding"))
            for name, baseline_seconds in baselines.items()
        ]
    )


if __name__ == "__main__":
    main()
