"""Cubing with `lookahead` against march_cu at equal depth: time to cube, and CaDiCaL's conflicts on the cubes.

    python -m benchmarks.cubing uuf200-01.cnf uuf225-01.cnf uuf250-01.cnf --march path/to/march_cu

Both times cover reading the file, cubing on one core and writing the cubes. march_cu's time includes its process
startup. sdlm's is that of a call in a running interpreter, and its startup time is shown separately.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

os.environ["NUMBA_NUM_THREADS"] = "1"

from sdlm.console import print_table
from sdlm.harness import cube
from sdlm.harness.sat.dimacs import read_formula
from sdlm.harness.sat.solver_pool import solve_cubes


class Measurement(NamedTuple):
    seconds: float
    conflict_count: int


def measure_cubing(write_cubes, formula_path, output_path, repeat_count):
    """Return the minimum time of `write_cubes`, and the conflicts on the cubes that it writes to `output_path`."""
    seconds = min(timeit.repeat(write_cubes, number=1, repeat=repeat_count))
    lines = output_path.read_text().splitlines()
    cubes = [tuple(map(int, line.split()[1:-1])) for line in lines if line.startswith("a ")]
    formula = read_formula(formula_path)
    results = solve_cubes([(formula, literals) for literals in cubes])
    return Measurement(seconds, sum(result.conflict_count for result in results))


def format_measurement(measurement):
    return [f"{1000 * measurement.seconds:.1f}", f"{measurement.conflict_count:,}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--march", type=Path, help="a built march_cu, from github.com/marijnheule/CnC")
    parser.add_argument("--depths", nargs="+", type=int, default=[4, 6, 8, 10])
    parser.add_argument("--repeats", type=int, default=25)
    arguments = parser.parse_args()
    run_command = partial(subprocess.run, stdout=subprocess.DEVNULL)

    rows, ratios = [], []
    with tempfile.TemporaryDirectory() as directory:
        for path in arguments.files:
            for depth in arguments.depths:
                output = Path(directory, f"{len(rows)}.icnf")
                lookahead = measure_cubing(partial(cube, path, output, depth=depth), path, output, arguments.repeats)
                rows.append([path.name, str(depth), *format_measurement(lookahead)])
                if arguments.march:
                    output = output.with_suffix(".march")
                    command = [arguments.march, path, "-d", str(depth), "-o", output]
                    march = measure_cubing(partial(run_command, command), path, output, arguments.repeats)
                    ratios.append((lookahead.seconds / march.seconds, lookahead.conflict_count / march.conflict_count))
                    rows[-1] += [*format_measurement(march), *(f"{ratio:.2f}" for ratio in ratios[-1])]
    header = ["file", "depth", "ms", "conflicts", "march ms", "march conflicts", "time ratio", "conflict ratio"]
    print_table(header[: len(rows[0])], rows)
    for name, column in zip(("time", "conflicts"), zip(*ratios, strict=True), strict=False):
        print(f"Ratio of {name} to march_cu: geometric mean {geometric_mean(column):.2f}, worst {max(column):.2f}")
    command = [sys.executable, "-m", "sdlm", "cube", arguments.files[0], "--depth", "1"]
    startup_seconds = min(timeit.repeat(partial(run_command, command, check=True), number=1, repeat=3))
    print(f"Startup of `sdlm cube`: {startup_seconds:.2f} s")


if __name__ == "__main__":
    main()
