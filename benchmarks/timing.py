"""Time and memory measurements, and their formatting."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from sdlm.console import print_table

SDLM_COMMAND = [sys.executable, "-m", "sdlm"]

# A child process inherits its parent's peak memory, so a small launcher starts the command and reports its usage.
LAUNCHER_SOURCE = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
exit_status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(exit_status, time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ResourceUsage(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory


def measure_min_seconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    """Return the duration of the fastest of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def measure_process(
    command: Sequence[object], directory: Path, expected_statuses: Sequence[int] = (0,), **environment: str
) -> ResourceUsage:
    """Run `command` in `directory` and return its usage. Exit unless its status is one of `expected_statuses`."""
    launcher = [sys.executable, "-c", LAUNCHER_SOURCE, *map(str, command)]
    output = subprocess.check_output(launcher, cwd=directory, env=os.environ | environment, text=True)
    exit_status, seconds, max_rss = output.split()
    if int(exit_status) not in expected_statuses:
        raise SystemExit(f"{command} failed with exit status {exit_status}.")
    return ResourceUsage(float(seconds), int(max_rss) / (1e9 if sys.platform == "darwin" else 1e6))


def format_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def print_ratios(measurements: Sequence[tuple[str, float, str, float | None]]) -> None:
    """Print a table of `measurements`: a workload, sdlm's seconds, a baseline, and its seconds if it was run."""
    rows = []
    for workload, seconds, baseline, baseline_seconds in measurements:
        if baseline_seconds:
            ratio = f"{baseline_seconds / seconds:,.1f}x"
            rows.append([workload, baseline, format_duration(seconds), format_duration(baseline_seconds), ratio])
        else:
            rows.append([workload, "", format_duration(seconds), "", ""])
    print_table(["workload", "baseline", "sdlm", "baseline", "ratio"], rows, text_column_count=2)
