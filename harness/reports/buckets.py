"""The tables of policies by buckets: the one for a paper, and its contaminated variant on all rows."""

from itertools import groupby

from ..datasets.dataset import SEEN_IN_TRAINING
from ..metrics.specs import METRICS
from ..storage.runs import Run
from .cells import Cell, ColumnGroup, Table, create_cell, create_policy_table, describe_margins, get_caption_note
from .formatting import DISTRIBUTION_LABELS, format_magnitude
from .methods import describe_given_constraints
from .rankings import Ranking, RankingEntry

ALL_ROWS_COLUMN = "with seen rows†"
ALL_ROWS_NOTE = (
    "† Includes the rows seen in training, so it is contaminated and serves only to match published numbers."
)


def list_buckets(run: Run) -> list[tuple[str, str]]:
    """Return each bucket with its distribution, easiest first."""
    return [(bucket, distribution) for distribution, buckets in run.scores["outline"].items() for bucket in buckets]


def create_bucket_table(ranking: Ranking) -> Table:
    """Return a section of rows for each method, with the best scores of each section marked."""
    entries, run = sorted(ranking.entries, key=lambda entry: entry.method), ranking.best_run
    buckets, sections = list_buckets(run), [list(group) for _, group in groupby(entries, lambda entry: entry.method)]
    score_columns = {
        name: [cell for section in sections for cell in mark_best([create_score_cell(e, bucket) for e in section])]
        for name, bucket in list_score_columns(run).items()
    }
    all_rows_cells = [create_score_cell(entry.include_seen_rows(), None) for entry in entries]
    constraint_columns = drop_empty_columns(
        {"constraints": [Cell(describe_given_constraints(entry.median_run)) for entry in entries]}
    )
    other_columns = drop_empty_columns(
        {
            ALL_ROWS_COLUMN: all_rows_cells,
            "parameters": list(map(create_parameter_cell, entries)),
            "FLOPs": [create_cell(entry.estimate_metric("flops"), with_margin=False) for entry in entries],
        }
    )
    columns = constraint_columns | score_columns | other_columns
    rows = [(entry, [cells[index] for cells in columns.values()]) for index, entry in enumerate(entries)]
    table = create_policy_table(describe_bucket_table(ranking, columns), list(columns), rows)

    text_column_count = table.text_column_count + len(constraint_columns)
    distribution_labels = [DISTRIBUTION_LABELS[name] if name in ("in", "out") else "" for _, name in buckets]
    labels = ([""] * text_column_count + distribution_labels + [""] * len(columns))[: len(table.header)]
    column_groups = tuple(ColumnGroup(label, len(list(group))) for label, group in groupby(labels))
    return table._replace(
        text_column_count=text_column_count,
        column_groups=column_groups if any(labels) else (),
        section_starts=tuple(entries.index(section[0]) for section in sections[1:]),
    )


def create_all_rows_table(ranking: Ranking) -> Table:
    entries = [all_rows_entry for entry in ranking.entries if (all_rows_entry := entry.include_seen_rows())]
    if not entries:
        return Table("", [], [])
    columns = list_score_columns(entries[0].median_run)
    rows = [(entry, [create_score_cell(entry, bucket) for bucket in columns.values()]) for entry in entries]
    caption = f"{ALL_ROWS_NOTE} {describe_row_counts(entries[0].median_run)} {describe_margins(entries)}"
    return create_policy_table(caption + get_caption_note(ranking), [f"{name}†" for name in columns], rows)


def list_score_columns(run: Run) -> dict[str, str | None]:
    """Return the bucket for each column name. It is None for the score over all buckets."""
    columns: dict[str, str | None] = {bucket: bucket for bucket, _ in list_buckets(run)}
    return columns | {"overall": None} if len(columns) > 1 else columns


def create_score_cell(entry: RankingEntry | None, bucket: str | None) -> Cell:
    if entry is None:
        return Cell("")
    return create_cell(entry.estimate_metric(entry.median_run.headline, bucket and "buckets", bucket or ""))


def create_parameter_cell(entry: RankingEntry) -> Cell:
    count = entry.shared_settings.get("parameters")
    return Cell(format_magnitude(count), count) if isinstance(count, int) else Cell("")


def drop_empty_columns(columns: dict[str, list[Cell]]) -> dict[str, list[Cell]]:
    return {name: cells for name, cells in columns.items() if any(cell.text for cell in cells)}


def mark_best(cells: list[Cell]) -> list[Cell]:
    """Return `cells` with those marked that equal the highest as they are printed, unless all of them do."""
    if len({cell.text for cell in cells if cell.text}) < 2:
        return cells
    best_cell = max((cell for cell in cells if cell.text), key=lambda cell: cell.value or 0)
    return [cell._replace(is_best=cell.text == best_cell.text) for cell in cells]


def describe_row_counts(run: Run) -> str:
    counts = {bucket: run.scores["buckets"][bucket]["n"] for bucket, _ in list_buckets(run)}
    if len(distinct_counts := set(counts.values())) == 1:
        return f"Each bucket has n = {distinct_counts.pop():,}."
    return f"The buckets have n = {', '.join(f'{count:,} ({bucket})' for bucket, count in counts.items())}."


def describe_bucket_table(ranking: Ranking, columns: dict[str, list[Cell]]) -> str:
    run, has_sections = ranking.best_run, len({entry.method for entry in ranking.entries}) > 1
    held_out_buckets = [bucket for bucket, distribution in list_buckets(run) if distribution == "out"]
    seen_count = run.record.exclusions.get(SEEN_IN_TRAINING, 0)
    has_best = any(cell.is_best for cells in columns.values() for cell in cells)
    sentences = {
        f"The metric is {METRICS[run.headline].label}.": run.headline != "solved",
        describe_row_counts(run): True,
        f"Out of distribution: {', '.join(held_out_buckets)}.": held_out_buckets,
        f"Rows left out as seen in training: {seen_count:,}.": seen_count,
        describe_margins(ranking.entries): True,
        f"The best {'of each method ' if has_sections else ''}is in bold.": has_best,
        get_caption_note(ranking).strip(): True,
        "Constraints: whether the solver is given the rows, columns and boxes.": "constraints" in columns,
        "FLOPs are for one puzzle.": "FLOPs" in columns,
        ALL_ROWS_NOTE: ALL_ROWS_COLUMN in columns,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies and sentence)
