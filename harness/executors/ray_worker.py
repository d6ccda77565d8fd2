"""The code that runs in a Ray actor."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from sdlm.errors import InputError

from ..api.options import Options
from ..api.spec import PolicySpec
from .local import LocalExecutor


class Worker:
    """Specs leave a worker without their `load_arguments`, which hold paths on its machine."""

    def __init__(self, working_directory: Path) -> None:
        self.executor = LocalExecutor()
        with suppress(OSError):  # without a shared file system, models come from the Hub
            os.chdir(working_directory)

    def resolve_spec(self, options: Options) -> PolicySpec[Any]:
        return replace(self.executor.resolve_spec(options), load_arguments=None)

    def activate_policy(self, spec: PolicySpec[Any]) -> PolicySpec[Any]:
        """Load the policy from this machine's files, and check that it is the one that `spec` describes."""
        is_loaded = self.executor.is_loaded(spec)
        own_spec = spec if is_loaded else replace(self.executor.resolve_spec(spec.options), task=spec.task)
        own_spec = self.executor.activate_policy(own_spec)
        expected, actual = spec.settings | spec.versions, own_spec.settings | own_spec.versions
        if differences := [name for name in expected if actual.get(name) != expected[name]]:
            raise InputError(
                f"The workers differ in their {' and '.join(differences)}, so their answers cannot form one run. "
                "Give them the same files and libraries, and set --backend and --dtype."
            )
        return replace(own_spec, load_arguments=None)

    def run_chunk(self, inputs: pa.Table) -> pa.Table:
        try:
            return self.executor.run_chunk(inputs)
        except Exception as error:
            if type(error).__name__ == "EngineDeadError":  # vLLM's process died, so have this worker replaced
                os._exit(1)
            raise
