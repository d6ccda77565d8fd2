"""The `verify` command."""

import json
from collections.abc import Iterator

import click

from . import verify as verify_release
from .report import Report, Status, printable

COLOURS = {Status.PASSED: "green", Status.FAILED: "red", Status.NOT_CHECKED: "yellow"}


@click.command()
@click.argument("release", default="release")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def verify(release: str, as_json: bool) -> None:
    """Check a release, with code that the builder does not share.

    RELEASE is a folder (default: release) or a Hub dataset id. The exit status is 0 if every check that could be made
    passed, 1 if one found a fault, and 2 if there is nothing to check.

    \b
    Example:
      sdlm verify release --json
    """
    report = verify_release(release)
    click.echo(json.dumps(report.to_dict(), indent=2) if as_json else "\n".join(_lines(report)))
    if not report.ok:
        click.get_current_context().exit(1)


def _lines(report: Report) -> Iterator[str]:
    yield printable(f"Release  {report.release}")
    yield printable(f"Source   {report.source}")
    yield printable(f"Rows     {', '.join(f'{split} {rows:,}' for split, rows in report.rows.items()) or 'none'}")
    yield ""
    for check in report.checks:
        status = click.style(f"{check.status:<11}", fg=COLOURS[check.status])
        remark = check.reason if check.status is Status.NOT_CHECKED else check.claim
        yield f"{status}  " + printable(f"{check.name:<17}  {remark}")
        for fault in check.faults:
            yield printable(f"    {fault.problem}" + (f" ({fault.count:,})" if fault.examples else ""))
            yield from (printable(f"      {example}") for example in fault.examples)
    yield ""
    tally = ", ".join(f"{len(report.having(status))} {status}" for status in Status)
    yield f"{'OK' if report.ok else 'FAILED'}: {tally}"
