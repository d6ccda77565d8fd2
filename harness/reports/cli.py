"""The command `report`."""

from pathlib import Path

import click

from sdlm import harness
from sdlm.console import print_result

from .config import TABLE_TITLES


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...", type=click.Path(path_type=Path))
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    default="report.html",
    help="Ends in .html, in .md, .tex, .csv or .json for tables, or in .pdf, .svg or .png for figures.",
)
@click.option(
    "--table", type=click.Choice(TABLE_TITLES), multiple=True, help="Only this table, or its figure. Repeatable."
)
def report(runs: tuple[Path, ...], output: Path, table: tuple[str, ...]) -> None:
    """Write runs as one HTML page, as tables, or as figures.

    Each RUN is a run's directory, or a directory of runs (default: runs).

    \b
    Example:
      sdlm report
      sdlm report runs/*-test-* --table buckets --output table.tex
      sdlm report runs/*-validation-* --table cost --output figure.pdf
    """
    print_result(f"Wrote {harness.report(*runs, output=output, table=table)}.")
