"""The validation history of a training run, and the result that the `train_*` functions return."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec


class Score(msgspec.Struct, frozen=True):
    value: float
    interval: list[float]  # the bounds of the 95% confidence interval
    row_count: int = msgspec.field(name="n")


type ValidationScores = dict[str, Score]  # by metric name


class HistoryEntry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One validation. The field names are keys of log.jsonl, .resume.pt, sdlm.json and the JSON output.

    The first entry is for the initial model, and has no checkpoint. The float fields are means over the updates since
    the previous entry.
    """

    phase: str
    step: int
    rehearsal: float | None = None  # SFT: whether an earlier stage was trained
    reward: float | None = None  # GRPO
    skipped: float | None = None  # selector: the number of states whose label was truncated
    loss: float | None = None
    scores: ValidationScores
    checkpoint: str = ""  # relative to the run directory


class TrainingResult(NamedTuple):
    checkpoint: Path
    run_directory: Path
    history: list[HistoryEntry]

    def __repr__(self) -> str:
        return f"TrainingResult(checkpoint={str(self.checkpoint)!r}, validations={len(self.history)})"

    def select_best_checkpoint(self, *score_names: str, phase_prefix: str = "") -> Self:
        """Return this result with the best checkpoint of the phases whose names start with `phase_prefix`.

        Checkpoints are compared by `score_names`, in order. The later one wins a tie.
        """
        entries = [entry for entry in reversed(self.history[1:]) if entry.phase.startswith(phase_prefix)]
        best_entry = max(entries, key=lambda entry: [entry.scores[name].value for name in score_names])
        return self._replace(checkpoint=self.run_directory / best_entry.checkpoint)


def serialize_history(history: list[HistoryEntry]) -> list[dict[str, Any]]:
    """Return `history` as plain values, under the stored keys."""
    return list(map(msgspec.to_builtins, history))


def format_results_table(history: list[HistoryEntry]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of a table of every score after every phase, which shows forgetting."""
    last_entries = {entry.phase: entry for entry in history}.values()
    rows = [[entry.phase, str(entry.step), *map(format_score, entry.scores.values())] for entry in last_entries]
    return ["after", "steps", *history[0].scores], rows


def format_score(score: Score) -> str:
    low, high = score.interval
    return f"{score.value:.1%} [{100 * low:.1f}, {100 * high:.1f}]"
