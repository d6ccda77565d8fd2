"""Time the Sudoku kernels per puzzle, on one thread and on all, against the external libraries that are given."""

import ctypes
from functools import partial
from pathlib import Path

import click
import numba
import numpy as np

from benchmarks.timing import measure_min_seconds, print_ratios
from sdlm import sudoku
from sdlm.puzzles import read_rows
from tests import reference

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def measure_tdoku(library_path: Path, puzzles: sudoku.Grids) -> float:
    """Return Tdoku's seconds per puzzle. It is called from a compiled loop, so that Python adds no overhead."""
    solve_puzzle = ctypes.CDLL(str(library_path.resolve())).TdokuSolverDpllTriadSimd
    solve_puzzle.restype = ctypes.c_size_t
    solve_puzzle.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p]

    @numba.njit
    def solve_puzzles(texts: sudoku.Grids, solutions: sudoku.Grids, guess_count: np.ndarray) -> None:
        for index in range(len(texts)):
            solve_puzzle(texts[index].ctypes.data, 1, 0, solutions[index].ctypes.data, guess_count.ctypes.data)

    texts = np.pad(np.where(puzzles, puzzles + ord("0"), ord(".")).astype(np.uint8), ((0, 0), (0, 1)))
    solutions = np.empty_like(puzzles)
    seconds = measure_min_seconds(lambda: solve_puzzles(texts, solutions, np.zeros(1, np.uint64)))
    assert (solutions - ord("0") == sudoku.solve(puzzles)).all(), "each puzzle must have exactly one solution"
    return seconds / len(puzzles)


def measure_minlex(library_path: Path, puzzles: sudoku.Grids) -> float:
    """Return the seconds per puzzle of the function `minlex` in `library_path`."""
    minlex, forms = ctypes.CDLL(str(library_path.resolve())).minlex, np.empty_like(puzzles)
    return measure_min_seconds(lambda: minlex(puzzles.ctypes, forms.ctypes, ctypes.c_long(len(puzzles)))) / len(puzzles)


def compute_reference_stage_3_sets(grid: list[int]) -> list[list[int]]:
    return [list(reference.iter_consistent_digits(grid, cell, 3)) for cell in range(81) if not grid[cell]]


@click.command(help=__doc__)
@click.argument("files", type=EXISTING_FILE, nargs=-1, required=True)
@click.option("--tdoku", type=EXISTING_FILE, help="Tdoku as a shared library.")
@click.option(
    "--minlex", type=EXISTING_FILE, help="A shared library with minlex(const char *in, char *out, long count)."
)
def main(files: tuple[Path, ...], tdoku: Path | None, minlex: Path | None) -> None:
    thread_count, measurements = numba.config.NUMBA_NUM_THREADS, []
    for path in files:
        puzzles = np.concatenate([batch.puzzles for batch in read_rows(path)])
        solutions = sudoku.solve(puzzles)
        tdoku_seconds = measure_tdoku(tdoku, puzzles) if tdoku else None
        minlex_seconds = measure_minlex(minlex, puzzles) if minlex else None
        reference_seconds = measure_min_seconds(partial(compute_reference_stage_3_sets, puzzles[0].tolist()), 1)
        for workload, run_kernel, baseline, baseline_seconds in [
            ("solve and rate", partial(sudoku.search, puzzles, 1), "Tdoku", tdoku_seconds),
            ("canonical puzzle", partial(sudoku.canonical, puzzles), "minlex", minlex_seconds),
            ("canonical solution", partial(sudoku.canonical, solutions), "", None),
            ("stage-3 sets", partial(sudoku.consistent_values, puzzles, 3), "pure Python", reference_seconds),
        ]:
            numba.config.NUMBA_NUM_THREADS = 1
            serial_seconds = measure_min_seconds(run_kernel) / len(puzzles)
            numba.config.NUMBA_NUM_THREADS = thread_count
            parallel_seconds = measure_min_seconds(run_kernel) / len(puzzles)
            measurements.append((f"{path.name}: {workload}", serial_seconds, baseline, baseline_seconds))
            measurements.append((f"  on {thread_count} threads", parallel_seconds, "one thread", serial_seconds))
        latency_seconds = measure_min_seconds(partial(sudoku.search, puzzles[:1]), 100)
        measurements.append(("  a call with one puzzle", latency_seconds, "", None))
    print_ratios(measurements)


if __name__ == "__main__":
    main()
