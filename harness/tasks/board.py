"""Tasks whose answers are whole boards.

The answer columns, of which all but `board` are optional:

board, text                   of the first sample
sample_boards, sample_texts   lists with every sample's; only if there are several
passes, tokens, flops         totals over the samples
truncated, unparsable         counts of samples
"""

import inspect
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.sudoku import CELLS, Grids, solves
from sdlm.sudoku.overlap import compute_puzzle_keys
from sdlm.sudoku.rng import Keys, derive_keys
from sdlm.sudoku.text import format_grids, parse_grids

from ..api.options import SamplingConfig
from ..api.policy import BoardPolicy, Boards, StochasticBoardPolicy
from ..api.task import Columns, MetricTerms, Settings, Task
from ..metrics.sampling import estimate_pass_at_k, list_pass_sizes, score_majority_vote
from ..metrics.specs import PASS_AT_PREFIX

COST_COLUMNS = ("rounds", "passes", "tokens", "flops", "seconds")  # optional, since not every policy reports them
FAILURE_COLUMNS = ("missing", "unparsable", "truncated")
SUMMED_FIELDS = ("passes", "tokens", "flops", "truncated")  # of `Boards`
WARM_UP_PUZZLE = "023456789456789123789123456231564897564897231897231564312645978645978312978312645"

type AnyBoardPolicy = BoardPolicy | StochasticBoardPolicy


@dataclass(frozen=True)
class BoardTask(Task[AnyBoardPolicy]):
    """`samples` attempts at each puzzle. The policy is called once for each sample, on the whole batch."""

    name: ClassVar[str] = "board"

    samples: int = 1
    seed: int = 0

    @classmethod
    def from_config(cls, config: SamplingConfig, is_stochastic: bool = True, remedy: str = "") -> Self:
        """Return the task for `config`. Add its `settings` to those of the spec.

        If the policy's options make it deterministic, pass `is_stochastic=False`, and as `remedy` the way to make it
        stochastic, such as "set --temperature above 0". Several samples, or a seed other than 0, are then an error.
        """
        task = cls(config.samples or 1, config.seed or 0)
        if task.settings and not is_stochastic:
            flags = " and ".join(f"--{name} {value}" for name, value in task.settings.items())
            raise InputError(
                f"The policy is deterministic, so {flags} would only repeat its answers. Remove {flags}"
                + (f", or {remedy}." if remedy else ".")
            )
        return task

    @property
    def settings(self) -> Settings:
        """The fields that differ from their defaults, so that a configuration without sampling keeps its key."""
        return {name: value for name, value in vars(self).items() if value != getattr(BoardTask, name)}

    @property
    def headline(self) -> str:
        return "solved"

    def run_batch(self, policy: AnyBoardPolicy, inputs: pa.Table) -> Columns:
        puzzles = parse_grids(inputs["puzzle"])[0]
        return combine_samples([self.draw_sample(policy, puzzles, index) for index in range(self.samples)])

    def draw_sample(self, policy: Any, puzzles: Grids, sample_index: int) -> Boards:
        keywords = {"seeds": derive_seeds(puzzles, self.seed, sample_index)} if accepts_seeds(policy) else {}
        return validate_boards(policy.boards(puzzles.copy(), **keywords), len(puzzles))

    def warm_up(self, policy: AnyBoardPolicy) -> None:
        self.draw_sample(policy, parse_grids(pa.array([WARM_UP_PUZZLE]))[0], 0)

    def compute_metrics(self, answers: pa.Table) -> dict[str, MetricTerms]:
        """With several samples, the numerators of `solved` are counts of samples, and not booleans."""
        metrics = compute_sample_metrics(answers, self.samples) if self.samples > 1 else compute_board_metrics(answers)
        failures = (name for name in FAILURE_COLUMNS if name in answers.column_names)
        failure_metrics = {name: MetricTerms(answers[name].to_numpy(), self.samples) for name in failures}
        return metrics | compute_cost_metrics(answers) | failure_metrics


@dataclass(frozen=True)
class PredictionsTask(BoardTask):
    """Boards that were predicted elsewhere, of which some may be missing or unparsable."""

    name: ClassVar[str] = "predictions"
    failure_metrics: ClassVar[tuple[str, ...]] = ("missing", "unparsable")


def accepts_seeds(policy: Any) -> bool:
    return "seeds" in inspect.signature(policy.boards).parameters


def derive_seeds(puzzles: Grids, seed: int, sample_index: int) -> Keys:
    """Return a seed for each of `puzzles`. Those for `seed` 0 and `sample_index` 0 are the puzzles' keys."""
    keys = compute_puzzle_keys(puzzles)
    return derive_keys(keys, f"seed {seed} sample {sample_index}") if seed or sample_index else keys


def validate_boards(reply: Boards | Grids, puzzle_count: int) -> Boards:
    """Return `reply` as Boards, with 0 for each number that is not a digit."""
    reply = reply if isinstance(reply, Boards) else Boards(reply)
    boards, shape = np.asarray(reply.boards), (puzzle_count, CELLS)
    if boards.shape != shape or boards.dtype.kind not in "iu":
        raise InputError(f"The policy must return integer boards of shape {shape}, not {boards.dtype} {boards.shape}.")
    for name in SUMMED_FIELDS:
        if getattr(reply, name) is not None:
            values = np.asarray(getattr(reply, name))
            if values.shape != (puzzle_count,) or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
                raise InputError(f"Boards.{name} must have one finite number for each of the {puzzle_count} puzzles.")
    texts = reply.texts
    if texts is not None and (
        np.shape(np.array(texts, object)) != shape[:1] or not all(isinstance(t, str) for t in texts)
    ):
        raise InputError(f"Boards.texts must have one string for each of the {puzzle_count} puzzles.")
    return reply._replace(boards=np.where((boards < 0) | (boards > 9), 0, boards).astype(np.uint8))


def combine_samples(samples: list[Boards]) -> Columns:
    """Return the answer columns for `samples`. A reply that has a text and an all-zero board is unparsable."""
    columns = create_sample_columns("board", [format_grids(sample.boards) for sample in samples])
    for name in SUMMED_FIELDS:
        if values := [getattr(sample, name) for sample in samples if getattr(sample, name) is not None]:
            columns[name] = np.sum(values, axis=0, dtype=np.float64 if name == "flops" else None)
    if all(sample.texts is not None for sample in samples):
        columns |= create_sample_columns("text", [pa.array(sample.texts, pa.string()) for sample in samples])
        columns["unparsable"] = count_flags(np.stack([~sample.boards.any(axis=1) for sample in samples], axis=1))
    return columns


def count_flags(flags: NDArray[np.bool_]) -> NDArray[Any]:
    """Return the number of set `flags` (puzzles, samples) for each puzzle. For one sample that is the flag itself."""
    return flags[:, 0] if flags.shape[1] == 1 else np.asarray(flags.sum(axis=1))


def create_sample_columns(name: str, values_by_sample: list[pa.Array]) -> Columns:
    """Return the column `name` with the first sample's values and, for several samples, a list column with all."""
    sample_count, row_count = len(values_by_sample), len(values_by_sample[0])
    if sample_count == 1:
        return {name: values_by_sample[0]}
    row_major_order = np.arange(sample_count * row_count).reshape(sample_count, row_count).T.ravel()
    values = pa.concat_arrays(values_by_sample).take(row_major_order)
    offsets = np.arange(0, len(values) + 1, sample_count, dtype=np.int32)
    return {name: values_by_sample[0], f"sample_{name}s": pa.ListArray.from_arrays(offsets, values)}


def compute_board_metrics(answers: pa.Table) -> dict[str, MetricTerms]:
    puzzles, solutions, boards = (parse_grids(answers[name])[0] for name in ("puzzle", "solution", "board"))
    is_empty: Any = puzzles == 0
    return {
        "solved": MetricTerms(solves(puzzles, boards)),
        "cell_accuracy": MetricTerms((is_empty & (boards == solutions)).sum(axis=1), is_empty.sum(axis=1)),
        "empties": MetricTerms(is_empty.sum(axis=1)),
    }


def compute_sample_metrics(answers: pa.Table, sample_count: int) -> dict[str, MetricTerms]:
    """Return one term for each puzzle, so that intervals and paired tests treat its samples as one cluster."""
    puzzles, solutions = (parse_grids(answers[name])[0] for name in ("puzzle", "solution"))
    boards = parse_grids(pc.list_flatten(answers["sample_boards"]))[0].reshape(-1, sample_count, CELLS)
    is_correct, is_empty = boards == solutions[:, None], puzzles == 0
    is_solved, empty_counts = is_correct.all(axis=2), is_empty.sum(axis=1)  # every scored puzzle has one solution
    solved_counts = is_solved.sum(axis=1)
    return {
        "solved": MetricTerms(solved_counts, sample_count),
        **{
            f"{PASS_AT_PREFIX}{k}": MetricTerms(estimate_pass_at_k(solved_counts, sample_count, k))
            for k in list_pass_sizes(sample_count)
        },
        "majority_solved": MetricTerms(score_majority_vote(boards, is_solved)),
        "cell_accuracy": MetricTerms((is_correct & is_empty[:, None]).sum(axis=(1, 2)), empty_counts * sample_count),
        "empties": MetricTerms(empty_counts),
    }


def compute_cost_metrics(answers: pa.Table) -> dict[str, MetricTerms]:
    return {name: MetricTerms(answers[name].to_numpy()) for name in COST_COLUMNS if name in answers.column_names}
