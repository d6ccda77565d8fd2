"""Time every command and its Python call, on small and large inputs.

Name COMMANDS to time only those. `first` times build, verify and eval with empty caches.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks import inputs
from benchmarks.jobs import JOBS, LARGE_BUILD_JOB, LARGE_RELEASE, SMALL_RELEASE, Job
from benchmarks.timing import SDLM_COMMAND, ResourceUsage, format_duration, measure_process
from sdlm import builder, harness
from sdlm.builder.sources.upstream import UPSTREAM
from sdlm.console import print_notice, print_table
from tests.hub_server import Hub, serve_hub

PROJECT_ROOT = Path(__file__).parent.parent
EXISTING_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
MAX_REPEAT_COUNT = 3
TIME_BUDGET_SECONDS = 10  # a command is not repeated once its runs have taken this long in total
EXPECTED_EXIT_STATUSES = {"audit": (0, 1), "cube": (0, 10, 20)}  # default: 0


class Measurement(NamedTuple):
    command: str
    input_description: str
    usage: ResourceUsage  # of the command
    call_seconds: float | None = None  # of the Python call


@click.command(help=__doc__)
@click.argument("commands", nargs=-1, type=click.Choice(["first", *sorted({job.command.split()[0] for job in JOBS})]))
@click.option("--seed", default=lambda: secrets.randbelow(10**6), help="The seed of the inputs. Default: random.")
@click.option(
    "--hard", "hard_path", type=EXISTING_FILE, help="Puzzles for the large `label` and `audit`. Default: generated."
)
@click.option(
    "--plain-builder",
    "baseline_builder",
    type=EXISTING_FILE,
    help="The baseline for `build`: a script that takes SOURCE OUTPUT.",
)
@click.option(
    "--inputs", "cache_directory", type=click.Path(resolve_path=True), help="Keep the inputs here, and reuse them."
)
def main(
    commands: tuple[str, ...],
    seed: int,
    hard_path: Path | None,
    baseline_builder: Path | None,
    cache_directory: str | None,
) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory, serve_hub(Path(temporary_directory, "hub")) as hub:
        input_directory = Path(cache_directory or temporary_directory, "inputs")
        if not (input_directory / "seed").exists():
            shutil.rmtree(input_directory, ignore_errors=True)
            input_directory.mkdir(parents=True)
            with chdir(input_directory):
                generate_inputs(int(seed), hard_path)
        os.environ.update(
            hub.env, HF_TOKEN=hub.token, SDLM_DATA_DIR=f"{temporary_directory}/ledgers", PYTHONPATH=str(PROJECT_ROOT)
        )
        hub.repositories[UPSTREAM.repository] = {
            name: (input_directory / "large-source" / name).read_bytes() for name in UPSTREAM.rows
        }
        measurements = list(measure_first_use(Path(temporary_directory))) if not commands or "first" in commands else []
        jobs = [job for job in JOBS if not commands or job.command.split()[0] in commands]
        job_measurements = [measure_job(job, input_directory, hub) for job in jobs]
        print(f"Inputs of seed {(input_directory / 'seed').read_text()}.")
        print_measurements(measurements + job_measurements)
        if baseline_builder and LARGE_BUILD_JOB in jobs:
            command = [sys.executable, baseline_builder, "large-source", Path(temporary_directory, "baseline")]
            print_build_ratios(job_measurements[jobs.index(LARGE_BUILD_JOB)], measure_process(command, input_directory))


def generate_inputs(seed: int, hard_path: Path | None) -> None:
    """Write every job's input to the working directory. The file `seed` is written last, and marks completion."""
    print_notice("Generating the inputs.")
    builder.generate("small-source", seed, "small")
    inputs.write_synthetic_upstream(Path("large-source"), seed)
    inputs.write_synthetic_upstream(Path("tenfold-source"), seed, scale=10)
    for size, release, protocol, split in (
        ("small", SMALL_RELEASE, "small", "test"),
        ("large", LARGE_RELEASE, "standard", "train"),
    ):
        builder.build(seed, f"{size}-source", release, protocol)
        harness.evaluate("test", release, runs_dir=f"{size}-runs")
        inputs.write_predictions(Path(f"{size}-boards.jsonl"), Path(release, "data", f"{split}.parquet"))
    hard_path = hard_path or Path(LARGE_RELEASE, "data/test_ood_confirm.parquet")
    for name, row_count in {"one": 1, "hard-tenth": 40_000, "hard-test": 400_000, "hard-train": 4_000_000}.items():
        inputs.write_hard_puzzles(Path(f"{name}.csv"), hard_path, row_count)
    for name, variable_count in (("small.cnf", 50), ("large.cnf", 20_000)):
        inputs.write_random_formula(Path(name), variable_count, seed)
    Path("seed").write_text(str(seed))


def measure_first_use(directory: Path) -> Iterator[Measurement]:
    """Measure build, verify and eval in `directory` before anything is compiled or generated, and then --help."""
    environment = dict.fromkeys(("SDLM_CACHE_DIR", "NUMBA_CACHE_DIR"), str(directory / "cache"))
    for arguments in (["build", "--seed", "0"], ["verify"], ["eval", "--split", "test_ood_confirm"]):
        usage = measure_process([*SDLM_COMMAND, *arguments], directory, **environment)
        yield Measurement(arguments[0], "built-in pool, first use", usage)
    yield Measurement("--help", "", min(measure_process([*SDLM_COMMAND, "--help"], directory) for _ in range(5)))


def measure_job(job: Job, directory: Path, hub: Hub) -> Measurement:
    print_notice(f"sdlm {' '.join(job.build_command_line())}")
    usage = measure_command(job, directory, hub)
    return Measurement(job.command, job.input_description, usage, measure_python_call(job, directory, hub))


def measure_command(job: Job, directory: Path, hub: Hub) -> ResourceUsage:
    """Return the usage of the fastest run of `job` as a command."""
    command, usages = [*SDLM_COMMAND, *job.build_command_line()], list[ResourceUsage]()
    while len(usages) < MAX_REPEAT_COUNT and sum(usage.seconds for usage in usages) < TIME_BUDGET_SECONDS:
        remove_outputs(directory, hub)
        usages.append(measure_process(command, directory, EXPECTED_EXIT_STATUSES.get(job.command, (0,))))
    return min(usages)


def measure_python_call(job: Job, directory: Path, hub: Hub) -> float:
    """Return the seconds of the faster of two calls of `job` in one process."""
    durations, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "benchmarks.call"], cwd=directory, text=True, **pipes) as process:
        for _ in range(2):
            remove_outputs(directory, hub)
            print(json.dumps([job.function_path, job.arguments, job.options]), file=process.stdin, flush=True)
            durations.append(float(process.stdout.readline()))
    return min(durations)


def remove_outputs(directory: Path, hub: Hub) -> None:
    shutil.rmtree(directory / "out", ignore_errors=True)
    for state_by_repository in (hub.repositories, hub.commits, hub.tags):
        state_by_repository.pop("lab/splits", None)


def print_measurements(measurements: list[Measurement]) -> None:
    rows = [
        [
            command,
            input_description,
            format_duration(usage.seconds),
            f"{usage.gigabytes:.2f} GB",
            format_duration(call_seconds) if call_seconds else "",
        ]
        for command, input_description, usage, call_seconds in measurements
    ]
    print_table(["command", "input", "time", "memory", "Python call"], rows, text_column_count=2)


def print_build_ratios(build: Measurement, baseline: ResourceUsage) -> None:
    print(
        f"The baseline builder took {format_duration(baseline.seconds)} and {baseline.gigabytes:.2f} GB: "
        f"{baseline.seconds / build.usage.seconds:.1f}x the command, "
        f"{baseline.seconds / build.call_seconds:.1f}x the call."
    )


if __name__ == "__main__":
    main()
