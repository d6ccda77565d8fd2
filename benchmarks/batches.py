"""Puzzles per second from `iterate_batches`, against the same batches built with `transform_grids` and `rate`.

python -m benchmarks.batches release
"""

import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import click
import numpy as np

from sdlm import sudoku
from sdlm.console import print_table
from sdlm.harness.training import Batch, iterate_batches
from sdlm.harness.training.data import TrainingPuzzles
from sdlm.sudoku.rng import create_keys


def iterate_baseline_batches(pool: TrainingPuzzles, batch_size: int) -> Iterator[Batch]:
    for step in count():
        keys = create_keys(f"step {step}", range(batch_size))
        puzzles, solutions = pool.sample_puzzles(keys, augment=False)
        transformed = sudoku.transform_grids(puzzles, keys)
        is_allowed = np.isin(sudoku.rate(transformed), pool.ratings)[:, None]
        transformed_solutions = sudoku.transform_grids(solutions, keys)
        yield Batch(np.where(is_allowed, transformed, puzzles), np.where(is_allowed, transformed_solutions, solutions))


def measure_rates(batches: Iterator[Batch], batch_count: int) -> np.ndarray:
    """Return the puzzles per second of wall time and of CPU time, after a first batch that loads the kernels."""
    next(batches)
    start_times = np.array([time.perf_counter(), time.process_time()])
    puzzle_count = sum(len(batch.puzzles) for batch in islice(batches, batch_count))
    return puzzle_count / (np.array([time.perf_counter(), time.process_time()]) - start_times)


@click.command(help=__doc__)
@click.argument("release", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--puzzles", "puzzle_count", default=1 << 19, show_default=True, help="For each measurement.")
def main(release: Path, puzzle_count: int) -> None:
    pool, rows = TrainingPuzzles.from_release(release), []
    for batch_size in (32, 256, 4096):
        wall_rate, cpu_rate = measure_rates(iterate_batches(release, batch_size), puzzle_count // batch_size)
        baseline_rate, _ = measure_rates(iterate_baseline_batches(pool, batch_size), puzzle_count // batch_size // 8)
        rates = [f"{rate:,.0f}" for rate in (wall_rate, cpu_rate, baseline_rate)]
        rows.append([str(batch_size), *rates, f"{wall_rate / baseline_rate:.1f}x"])
    print_table(["batch size", "puzzles/s", "puzzles/CPU s", "baseline puzzles/s", "ratio"], rows)


if __name__ == "__main__":
    main()
