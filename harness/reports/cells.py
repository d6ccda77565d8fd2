"""A table as values, from which every report format is written, and the parts that several tables share."""

from typing import NamedTuple

from .formatting import NO_DECISION_NOTE, format_interval, format_number, format_value
from .methods import Method
from .rankings import Estimate, Ranking, RankingEntry

METHOD_COLUMN = "method"


class Cell(NamedTuple):
    text: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    spread: float | None = None
    margin: str = ""  # the interval or the spread, as text
    is_best: bool = False


class ColumnGroup(NamedTuple):
    label: str  # empty for columns outside any group
    column_count: int


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    text_column_count: int = 1  # they precede the numeric columns
    column_groups: tuple[ColumnGroup, ...] = ()  # a second header, above `header`
    section_starts: tuple[int, ...] = ()  # the indices of the rows that have a rule above them

    def fold_method_column(self) -> Table:
        """Return a narrower table, in which each policy's method is the margin of its name."""
        if self.header[1] != METHOD_COLUMN:
            return self
        first_groups = [group._replace(column_count=group.column_count - 1) for group in self.column_groups[:1]]
        return self._replace(
            header=[self.header[0], *self.header[2:]],
            rows=[[name._replace(margin=method.text), *cells] for name, method, *cells in self.rows],
            text_column_count=self.text_column_count - 1,
            column_groups=(*first_groups, *self.column_groups[1:]),
        )


def create_cell(estimate: Estimate | None, with_margin: bool = True) -> Cell:
    if estimate is None:
        return Cell("")
    metric, value, interval, spread = estimate
    margin = (
        f"± {format_number(metric, spread)}" if spread is not None else interval and format_interval(metric, *interval)
    )
    return Cell(format_value(metric, value), value, interval, spread, margin if with_margin and margin else "")


def create_policy_table(caption: str, header: list[str], rows: list[tuple[RankingEntry, list[Cell]]]) -> Table:
    """Return `rows` with each entry's name in front, and its method unless all entries follow one trajectory."""
    has_method_column = any(entry.method is not Method.ONE_TRAJECTORY for entry, _ in rows)
    labels = ["policy", METHOD_COLUMN] if has_method_column else ["policy"]
    labeled_rows = [[Cell(entry.name), Cell(entry.method_label)][: len(labels)] + cells for entry, cells in rows]
    return Table(caption, labels + header, labeled_rows, len(labels))


def describe_margins(entries: list[RankingEntry]) -> str:
    """Return the sentences that explain the margins which `entries` have."""
    has_seeds = {len(entry.runs) > 1 for entry in entries}
    sentences = {
        False: "Brackets hold 95% intervals.",
        True: "Rows of several training seeds have their mean ± standard deviation.",
    }
    return " ".join(sentences[key] for key in sorted(has_seeds))


def get_caption_note(ranking: Ranking) -> str:
    """Return the sentences that a reader needs in order not to misread the values, each after a space."""
    methods = {entry.method for entry in ranking.entries}
    notes = {
        NO_DECISION_NOTE: ranking.best_run.scores["overall"].get("no_decision"),
        "Search backtracks or resamples, so it is not like for like with one trajectory.": (
            Method.SEARCH in methods and len(methods) > 1
        ),
        "With several samples, solved is the mean over them.": any(
            entry.estimate_metric("majority_solved") for entry in ranking.entries
        ),
    }
    return "".join(f" {note}" for note, applies in notes.items() if applies)
