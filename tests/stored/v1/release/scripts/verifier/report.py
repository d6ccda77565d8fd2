"""What the verifier found."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

EXAMPLES = 5  # kept for each fault
LONGEST_TEXT = 600  # characters


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong, how often, and the first places where it is."""

    problem: str
    count: int = 1
    examples: tuple[str, ...] = ()

    def shortened(self) -> "Fault":
        return Fault(shortened(self.problem), self.count, tuple(map(shortened, self.examples)))


@dataclass(frozen=True)
class Check:
    name: str
    claim: str  # what holds if it passed
    status: Status
    faults: tuple[Fault, ...] = ()
    reason: str | None = None  # why it was not made, or not in full


@dataclass(frozen=True)
class Report:
    release: str
    source: str  # where the puzzles come from, in words
    rows: dict[str, int]  # of each split that could be read
    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        """No check failed. Some may not have been made."""
        return not self.having(Status.FAILED)

    def having(self, status: Status) -> dict[str, Check]:
        """The checks with that status, by name."""
        return {check.name: check for check in self.checks if check.status is status}

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}


def faults(problem: str, places: list[str]) -> list[Fault]:
    """One fault for all `places`, or none if there are none."""
    return [Fault(problem, len(places), tuple(places[:EXAMPLES]))] if places else []


def shortened(text: str) -> str:
    """`text` without its middle if it is long, so that what a file holds cannot flood the report."""
    return text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT // 2]}...{text[-LONGEST_TEXT // 2 :]}"


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that what a file holds cannot steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
