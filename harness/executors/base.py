"""The interface of an executor."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import pyarrow as pa

from sdlm.errors import InputError

from ..api.options import Options
from ..api.spec import PolicySpec

type Chunks = Mapping[int, pa.Table]  # inputs by chunk index
type ChunkResults = Iterator[tuple[int, pa.Table]]  # each chunk's index and answers, once, in any order


class ExecutorError(InputError):
    """A failure of the cluster, as opposed to one of the policy."""


class Executor(Protocol):
    def resolve_spec(self, options: Options) -> PolicySpec[Any]:
        """Return the spec for `options`, with the defaults of the machine that will run it."""

    def activate_policy(self, spec: PolicySpec[Any]) -> PolicySpec[Any]:
        """Make `spec` the current policy unless it already is, and return its final spec."""

    def run_chunks(self, chunks: Chunks) -> ChunkResults:
        """Run the current policy on `chunks`."""
