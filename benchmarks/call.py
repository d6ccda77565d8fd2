"""Make one Python call for each JSON line of standard input, and print its duration in seconds.

Every call after the first measures a warm process.
"""

import json
import sys
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module

from benchmarks.timing import measure_min_seconds

if __name__ == "__main__":
    for function_path, arguments, options in map(json.loads, sys.stdin):
        package_name, _, function_name = function_path.rpartition(".")
        with redirect_stdout(sys.stderr):
            function = getattr(import_module(f"sdlm.{package_name}"), function_name)
            seconds = measure_min_seconds(partial(function, *arguments, **options), repeat_count=1)
        print(seconds, flush=True)
