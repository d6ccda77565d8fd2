"""Time the pairwise solver on one core, beside a scalar Gibbs sampler. Both fit their own model to the release."""

import runpy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numba

from benchmarks.timing import print_ratios
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.policies.loading import resolve_spec
from sdlm.harness.training import train_pairwise

BASELINE_ROWS, BASELINE_MAX_MOVES, BASELINE_TEMPERATURE = 4096, 20_000_000, 0.5


def measure_cpu_seconds[R](function: Callable[..., R], *arguments: Any) -> tuple[R, float]:
    start_time = time.process_time()
    return function(*arguments), time.process_time() - start_time


@click.command(help=__doc__)
@click.argument("puzzle_file", type=click.Path(exists=True, path_type=Path))
@click.option("--data", "release", default="release", help="The release to train on.")
@click.option("--rows", "row_count", default=400, help="Solve this many rows from the start of PUZZLE_FILE.")
@click.option(
    "--baseline",
    "baseline_path",
    type=click.Path(exists=True),
    required=True,
    help="A script with fit_weights(solutions) and sample_boards(puzzles, weights, max_moves, temperature).",
)
def main(puzzle_file: Path, release: str, row_count: int, baseline_path: str) -> None:
    numba.config.NUMBA_NUM_THREADS = 1
    dataset, baseline = load_dataset(puzzle_file, None), runpy.run_path(baseline_path)
    puzzles, solutions = (dataset.parse_column(name)[:row_count] for name in ("puzzle", "solution"))
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = train_pairwise(data=release, output_dir=directory).checkpoint
        policy = resolve_spec({"model": str(checkpoint)}).load_arguments
    weights = baseline["fit_weights"](
        load_dataset(release, "train").parse_column("solution")[:BASELINE_ROWS].astype(int)
    )

    baseline["sample_boards"](puzzles[:1], weights, 1, BASELINE_TEMPERATURE)  # compiles
    result, seconds = measure_cpu_seconds(policy.boards, puzzles)
    (baseline_boards, _), baseline_seconds = measure_cpu_seconds(
        baseline["sample_boards"], puzzles, weights, BASELINE_MAX_MOVES, BASELINE_TEMPERATURE
    )
    solved_counts = [(boards == solutions).all(axis=1).sum() for boards in (result.boards, baseline_boards)]
    print(f"Of {len(puzzles):,} puzzles, sdlm solved {solved_counts[0]:,} and the baseline {solved_counts[1]:,}.")
    print_ratios([("a puzzle", seconds / len(puzzles), "scalar Gibbs sampling", baseline_seconds / len(puzzles))])


if __name__ == "__main__":
    main()
