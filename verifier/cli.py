"""The `verify` command."""

import json
from collections.abc import Iterator

import click

from . import verify as verify_release
from .report import Report, Status, escape_unprintable

STATUS_COLORS = {Status.PASSED: "green", Status.FAILED: "red", Status.NOT_CHECKED: "yellow"}


@click.command()
@click.argument("release", default="release")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def verify(release: str, as_json: bool) -> None:
    """Verify a release, with code independent of the builder.

    RELEASE is a directory (default: release) or a Hub dataset id. The exit status is 0 if no check failed, 1 if a
    check failed, and 2 if the release cannot be found, downloaded or opened.

    \b
    Example:
      sdlm verify release --json
    """
    report = verify_release(release)
    click.echo(json.dumps(report.to_dict(), indent=2) if as_json else "\n".join(format_report(report)))
    if not report.ok:
        click.get_current_context().exit(1)


def format_report(report: Report) -> Iterator[str]:
    """Yield the terminal lines of `report`, with all text from the release escaped."""
    row_counts = ", ".join(f"{split} {row_count:,}" for split, row_count in report.rows.items())
    yield escape_unprintable(f"Release  {report.release}")
    yield escape_unprintable(f"Source   {report.source}")
    yield escape_unprintable(f"Rows     {row_counts or 'none'}")
    yield ""
    for check in report.checks:
        status = click.style(f"{check.status:<11}", fg=STATUS_COLORS[check.status])
        description = check.reason if check.status is Status.NOT_CHECKED else check.claim
        yield f"{status}  " + escape_unprintable(f"{check.name:<17}  {description}")
        for fault in check.faults:
            yield escape_unprintable(f"    {fault.problem}" + (f" ({fault.count:,})" if fault.examples else ""))
            yield from (escape_unprintable(f"      {example}") for example in fault.examples)
    yield ""
    status_counts = ", ".join(f"{len(report.having(status))} {status}" for status in Status)
    yield f"{'OK' if report.ok else 'FAILED'}: {status_counts}"
