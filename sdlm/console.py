"""Terminal output. Results go to standard output; notices and progress bars go to standard error."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters escaped, so that a file or a model cannot control the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def print_result(text: str = "") -> None:
    print(escape_control_characters(text))


def print_notice(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_column_count: int = 1) -> None:
    """Print a table without truncating any cell. The first `text_column_count` columns are left-aligned."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        is_text = index < text_column_count
        table.add_column(Text(escape_control_characters(name)), justify="left" if is_text else "right")
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    Console(width=1000).print(table)


@contextmanager
def show_progress(description: str, total: int | None = None, completed: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a progress bar if standard error is a terminal. Yield a function that advances it by a step count."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns: list[progress.ProgressColumn] = [
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
    ]
    columns += (
        [progress.MofNCompleteColumn(), progress.TimeRemainingColumn()] if total else [progress.TimeElapsedColumn()]
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, speed_estimate_period=3600) as bar:
        task_id = bar.add_task(escape_control_characters(description), total=total, completed=completed)
        bar.advance(task_id, 0)  # the time estimate needs an initial sample
        yield lambda step_count: bar.advance(task_id, step_count)
