"""The result of a verification. The fields of these classes are the keys of `--json`."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

MAX_EXAMPLES = 5  # per fault
MAX_TEXT_LENGTH = 600


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Fault:
    """One problem, its number of occurrences, and the first occurrences."""

    problem: str
    count: int = 1
    examples: tuple[str, ...] = ()


@dataclass(frozen=True)
class Check:
    name: str
    claim: str  # what holds if the check passed
    status: Status
    faults: tuple[Fault, ...] = ()
    reason: str | None = None  # why the check did not run to completion

    def __repr__(self) -> str:
        return f"Check(name={self.name!r}, status={self.status.value!r}, faults={len(self.faults)})"


@dataclass(frozen=True)
class Report:
    release: str
    source: str  # a description of the puzzles' origin
    rows: dict[str, int]  # the row count of each readable split
    checks: tuple[Check, ...]

    def __repr__(self) -> str:
        summary = f"ok={self.ok}, checks={len(self.checks)}, rows={sum(self.rows.values())}"
        return f"Report({summary})" if self.ok else f"Report({summary}, failed={list(self.having(Status.FAILED))})"

    @property
    def ok(self) -> bool:
        """Whether no check failed. Some may be `NOT_CHECKED`."""
        return not self.having(Status.FAILED)

    def having(self, status: Status) -> dict[str, Check]:
        """Return the checks with `status`, by name."""
        return {check.name: check for check in self.checks if check.status is status}

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {"ok": self.ok, **asdict(self)}


def make_faults(problem: str, occurrences: list[str]) -> list[Fault]:
    """Return one fault that covers all `occurrences` of `problem`, or an empty list if there are none."""
    return [Fault(problem, len(occurrences), tuple(occurrences[:MAX_EXAMPLES]))] if occurrences else []


def truncate_fault(fault: Fault) -> Fault:
    return Fault(truncate_text(fault.problem), fault.count, tuple(map(truncate_text, fault.examples)))


def truncate_text(text: str) -> str:
    """Return `text` without its middle if it exceeds `MAX_TEXT_LENGTH`, which bounds the size of a report."""
    half_length = MAX_TEXT_LENGTH // 2
    return text if len(text) <= MAX_TEXT_LENGTH else f"{text[:half_length]}...{text[-half_length:]}"


def escape_unprintable(text: str) -> str:
    """Return `text` with unprintable characters escaped, so that a file cannot inject terminal control sequences."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
