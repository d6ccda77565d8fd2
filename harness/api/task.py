"""A task: how a policy is queried on a batch of rows, and how its answers are measured."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

type InputKind = Literal["puzzle", "formula", "state"]  # also the name of the only column that a policy receives
type Columns = dict[str, Any]  # by name: anything that `pa.table` accepts
type Settings = dict[str, Any]  # JSON values, with files represented by their content hashes
type RowMask = NDArray[np.bool_]


class MetricTerms(NamedTuple):
    """Per-row terms of a metric, whose value for a group of rows is `sum(numerators) / sum(denominators)`."""

    numerators: NDArray[Any]
    denominators: NDArray[Any] | int = 1


class Task[Policy](Protocol):
    """A task is a frozen dataclass, which `restore_task` rebuilds from the settings that have its fields' names."""

    name: ClassVar[str]  # stored in run.json

    @property
    def headline(self) -> str:
        """The metric that selection maximizes."""

    def run_batch(self, policy: Policy, inputs: pa.Table) -> Columns:
        """Query `policy` on `inputs`, and return columns of answers with one value for each row."""

    def warm_up(self, policy: Policy) -> None:
        """Run `policy` on a trivial input, so that loading kernels is not timed as part of the first batch."""

    def compute_metrics(self, answers: pa.Table) -> dict[str, MetricTerms]:
        """Return the terms of each metric. `answers` has the dataset's columns and those from `run_batch`."""

    def adapt_to_input_kind(self, input_kind: InputKind) -> Self:
        """Return this task for a dataset of `input_kind`, or raise InputError if it takes no such rows."""
        if input_kind != "puzzle":
            raise InputError("Only a selector can be scored on SAT formulas. Use --policy selector, or other --data.")
        return self

    def estimate_effort(self, answers: pa.Table) -> NDArray[Any]:
        """Return positive weights by which a batch's time is divided among the rows of `answers`."""
        return np.ones(len(answers))

    def group_rows(self, answers: pa.Table) -> dict[str, dict[str, RowMask]]:
        """Return further groupings of `answers` to score. Every batch must give the same group names."""
        return {}


def get_comparison_key(headline: str, settings: Settings) -> tuple[str, int, int]:
    """Return the headline, `empties` and the stage of scored sets. Scores are comparable only if these are equal."""
    return headline, settings.get("empties") or 0, settings["stage"] if headline == "exact_set" else 0
