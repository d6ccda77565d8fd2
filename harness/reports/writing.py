"""`report`: from run directories to one file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from sdlm.atomic import check_output_path, write_file_atomically
from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.keywords import reject_unknown_keywords

from ..api.spec import hash_json
from ..api.versions import get_versions
from ..metrics.scores import Scores, compute_scores
from ..models.files import translate_load_errors
from ..storage.runs import RECORD_FILE, SCORES_FILE, SEEN_ROWS_DIRECTORY, Run, open_run, read_answer_batches
from ..tasks.board import PredictionsTask
from .config import TABLE_TITLES
from .formats import CSV_HEADER, FORMATS, SIGNATURE
from .rankings import create_rankings, group_by_key

SIGNATURE_WINDOW_BYTES = 200


@reject_unknown_keywords
def report(*runs: Run | str | Path, output: str | Path = "report.html", table: str | Sequence[str] = ()) -> Path:
    """Write `runs`, or directories of runs (default: `runs`), in the format of the extension of `output`. Return it.

    `table` names the tables to write, or whose figures to draw, in order. The default is all that the runs have.
    """
    table_keys = list(dict.fromkeys([table] if isinstance(table, str) else table or ()))
    if unknown_keys := [key for key in table_keys if key not in TABLE_TITLES]:
        raise InputError(f"There is no table {unknown_keys[0]!r}. Pass --table {', '.join(TABLE_TITLES)}.")
    output = Path(output)
    check_report_path(output)
    runs_by_path = {run.path.resolve(): run for source in runs or ["runs"] for run in find_runs(source)}
    rankings = create_rankings(update_scores(runs_by_path[path]) for path in sorted(runs_by_path))
    content = FORMATS[output.suffix.lower()](rankings, table_keys)
    with write_file_atomically(output) as temporary_path:
        temporary_path.write_bytes(content if isinstance(content, bytes) else content.encode(errors="backslashreplace"))
    return output


def check_report_path(output: Path) -> None:
    """Raise InputError unless `output` has a known extension, and is new or an earlier report."""
    if output.suffix.lower() not in FORMATS:
        raise InputError(f"{output} names no format of a report. End --output in {', '.join(FORMATS)}.")
    check_output_path(output)
    if output.exists():
        with output.open("rb") as file:
            if output.suffix.lower() == ".pdf":  # its signature is at the end
                file.seek(max(output.stat().st_size - SIGNATURE_WINDOW_BYTES, 0))
            window = file.read(SIGNATURE_WINDOW_BYTES)
        if SIGNATURE.encode() not in window and not window.startswith(CSV_HEADER.encode()):
            raise InputError(f"{output} exists, and is not a report that sdlm wrote. Name another --output.")


def find_runs(source: Run | str | Path) -> Iterator[Run]:
    """Yield the run that `source` is or names, or the latest finished runs in the directory that it names."""
    if isinstance(source, Run):
        yield source
    elif Path(source, RECORD_FILE).exists():
        yield open_run(source)
    else:
        directories = sorted(path.parent for path in Path(source).glob(f"*/{RECORD_FILE}"))
        finished = [directory for directory in directories if (directory / SCORES_FILE).exists()]
        if not finished:
            raise InputError(
                f"There is no finished run in {source}. Run `sdlm eval` or `sdlm score`, or name a directory."
            )
        for directory in sorted(set(directories) - set(finished)):
            print_notice(f"Skipping {directory}, which is unfinished.")
        yield from drop_superseded_runs(map(open_run, finished))


def drop_superseded_runs(runs: Iterable[Run]) -> list[Run]:
    """Return only the latest of the `runs` that differ in nothing but the versions that computed them."""

    def get_identity(run: Run) -> tuple[object, ...]:
        chosen_name = run.name if run.record.task == PredictionsTask.name else None
        return hash_json(run.settings), run.record.dataset, chosen_name

    groups = group_by_key(runs, get_identity)
    return [max(group, key=lambda run: (is_from_current_code(run), run.record.time)) for group in groups]


def is_from_current_code(run: Run) -> bool:
    return run.record.versions.get("code") == get_versions()["code"]


def update_scores(run: Run) -> Run:
    """Return `run` with scores by the current code, so that one table never mixes two definitions of a metric."""
    if is_from_current_code(run):
        return run
    return replace(run, scores=run.rescore(), all_rows_scores=run.all_rows_scores and rescore_all_rows(run))


def rescore_all_rows(run: Run) -> Scores:
    with translate_load_errors(run.path / SEEN_ROWS_DIRECTORY):
        seen_rows_run = max(find_runs(run.path / SEEN_ROWS_DIRECTORY), key=lambda each: each.record.time)
        return compute_scores(run.task, chain(read_answer_batches(run.path), read_answer_batches(seen_rows_run.path)))
