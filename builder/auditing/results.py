"""The report of an audit, as JSON and as text. Field names are JSON keys, and row indices start at 0."""

from dataclasses import asdict, dataclass
from typing import Any

from sdlm.console import print_result, print_table
from sdlm.sudoku.overlap import LEVELS


@dataclass(frozen=True)
class FlawSummary:
    rows: int
    examples: list[int]  # row indices


@dataclass(frozen=True)
class OverlapExample:
    level: str  # the closest level at which the two rows overlap
    a_row: int
    b_row: int


@dataclass(frozen=True)
class OverlapSummary:
    a: str
    b: str
    counts: dict[str, int]  # rows of `b` that overlap `a`, at each level or a closer one
    examples: list[OverlapExample]

    def to_json(self) -> dict[str, Any]:
        return {"a": self.a, "b": self.b, **self.counts, "examples": list(map(asdict, self.examples))}


@dataclass(frozen=True)
class InputSummary:
    name: str
    rows: int
    flaws: dict[str, FlawSummary]
    repeats: OverlapSummary  # of each row with the preceding rows


@dataclass(frozen=True)
class OutputSummary:
    path: str
    rows: int  # written
    overlapping: int  # omitted
    unreadable: int  # omitted


@dataclass(frozen=True)
class AuditReport:
    inputs: list[InputSummary]
    pairs: list[OverlapSummary]
    output: OutputSummary | None

    def __repr__(self) -> str:
        overlap_count = sum(bool(pair.counts["solution_grid"]) for pair in self.pairs)
        return f"AuditReport(ok={self.ok}, inputs={len(self.inputs)}, overlapping_pairs={overlap_count})"

    @property
    def ok(self) -> bool:
        """Whether there is no flaw, no duplicate up to symmetry, and no overlap between inputs.

        Distinct puzzles of one input may share a solution grid: that leaks nothing, and most public datasets do it.
        """
        has_input_fault = any(summary.flaws or summary.repeats.counts["symmetry"] for summary in self.inputs)
        return not has_input_fault and not any(pair.counts["solution_grid"] for pair in self.pairs)

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "inputs": [asdict(summary) | {"repeats": summary.repeats.to_json()} for summary in self.inputs],
            "pairs": [pair.to_json() for pair in self.pairs],
            "output": asdict(self.output) if self.output else None,
        }


def print_report(report: AuditReport) -> None:
    rows = []
    for summary in report.inputs:
        ambiguous_count = summary.flaws.get("several_solutions", FlawSummary(0, [])).rows
        invalid_count = sum(flaw.rows for flaw in summary.flaws.values()) - ambiguous_count
        counts = format_counts(summary.rows, invalid_count, ambiguous_count, *summary.repeats.counts.values())
        rows.append([summary.name, *counts])
    print_result("Each input, and its rows that duplicate an earlier row of the same input:\n")
    print_table(["input", "rows", "invalid", "ambiguous", *LEVELS], rows)
    if report.pairs:
        print_result("\nRows of the later input that overlap the earlier:\n")
        rows = [[pair.a, pair.b, *format_counts(*pair.counts.values())] for pair in report.pairs]
        print_table(["earlier", "later", *LEVELS], rows, text_column_count=2)
    print_result("\nEach level includes those to its left. Row indices start at 0.")
    print_examples(report)
    if output := report.output:
        omitted = f"{output.overlapping:,} that overlap"
        if output.unreadable:
            omitted += f" and {output.unreadable:,} that could not be parsed"
        print_result(f"\nWrote {output.rows:,} rows to {output.path}, without {omitted}.")
    print_result(
        "\nOK: no invalid puzzle, duplicate or overlap."
        if report.ok
        else "\nFOUND invalid puzzles, duplicates or overlap."
    )


def format_counts(*counts: int) -> list[str]:
    return [f"{count:,}" for count in counts]


def print_examples(report: AuditReport) -> None:
    for summary in report.inputs:
        for name, flaw in summary.flaws.items():
            print_result(f"{summary.name}: {flaw.rows:,} {name}, such as row {', '.join(map(str, flaw.examples))}")
    for pair in [*(summary.repeats for summary in report.inputs), *report.pairs]:
        reference_name = "itself" if pair.a == pair.b else pair.a
        for level in LEVELS:
            matches = [f"{example.b_row} with {example.a_row}" for example in pair.examples if example.level == level]
            if matches:
                print_result(f"{pair.b} with {reference_name}, {level}: row {', '.join(matches)}")
