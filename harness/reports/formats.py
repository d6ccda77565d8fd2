"""Rankings as the content of a file in each format. A name or an answer stays text in all of them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

import sdlm
from sdlm.atomic import format_json
from sdlm.errors import InputError, require_extra

from .cells import Cell, Table
from .charts import create_charts
from .config import TABLE_TITLES
from .escaping import escape_latex, escape_markdown, escape_spreadsheet_field
from .failures import sample_failures
from .rankings import Ranking
from .tables import create_tables

SIGNATURE = "Written by sdlm report, which may replace it."
CSV_HEADER = "data,data_id,source,table,policy,column,text,value,low,high,spread"
MAX_PANELS = 24

type TableKeys = Sequence[str]  # the values of `--table`; empty for the default


class Section(NamedTuple):
    """The part of a report that shows one ranking."""

    ranking: Ranking
    tables: dict[str, Table]
    label: str  # unique in the report


def create_sections(rankings: list[Ranking], keys: TableKeys) -> list[Section]:
    """Return a section for each of `rankings` that has any of the tables `keys`."""
    sections, label_counts = [], Counter[str]()
    for ranking in rankings:
        if tables := create_tables(ranking, keys):
            label = re.sub(r"[^A-Za-z0-9]+", "-", ranking.best_run.record.split).strip("-")
            label_counts[label] += 1
            sections.append(Section(ranking, tables, label + f":{label_counts[label]}" * (label_counts[label] > 1)))
    if missing_keys := [key for key in keys if not any(key in section.tables for section in sections)]:
        available_keys = [key for key in TABLE_TITLES if any(create_tables(ranking, [key]) for ranking in rankings)]
        raise InputError(f"These runs have no table {missing_keys[0]}. Pass --table {', '.join(available_keys)}.")
    return sections


def render_template(extension: str, rankings: list[Ranking], keys: TableKeys, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=extension == "html",
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(markdown=escape_markdown, latex=escape_latex)
    environment.globals.update(titles=TABLE_TITLES, signature=SIGNATURE, version=sdlm.__version__)
    template = environment.get_template(f"report.{extension}.jinja")
    return template.render(sections=create_sections(rankings, keys), **values)


def format_html(rankings: list[Ranking], keys: TableKeys) -> str:
    require_extra("report", "matplotlib")
    from .plots import create_data_url

    return render_template(
        "html",
        rankings,
        keys,
        create_charts=partial(create_charts, keys=keys),
        create_data_url=create_data_url,
        sample_failures=sample_failures,
        is_complete=not keys,
    )


def format_csv(rankings: list[Ranking], keys: TableKeys) -> str:
    """Return one record for each cell, so that tables of different shapes fit in one file."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(CSV_HEADER.split(","))
    for ranking, tables, _ in create_sections(rankings, keys):
        for key, table in tables.items():
            table_fields = [ranking.title, ranking.rows_id, ranking.best_run.record.source, key]
            for policy, *cells in table.rows:
                for column, cell in zip(table.header[1:], cells, strict=True):
                    if cell.text:
                        texts = [*table_fields, policy.text, column, cell.text if cell.value is None else ""]
                        numbers = [cell.value, *(cell.interval or ("", "")), cell.spread]
                        writer.writerow([*map(escape_spreadsheet_field, texts), *numbers])
    return buffer.getvalue()


def format_json_report(rankings: list[Ranking], keys: TableKeys) -> str:
    def convert_cell(cell: Cell) -> object:
        if cell.value is None:
            return cell.text or None
        return {"value": cell.value, "interval": cell.interval, "spread": cell.spread}

    def convert_section(section: Section) -> dict[str, object]:
        record = section.ranking.best_run.record
        return {
            "title": section.ranking.title,
            "source": record.source,
            "data": msgspec.to_builtins(record.dataset),
            "captions": {key: table.caption for key, table in section.tables.items()},
            **{
                key: [dict(zip(table.header, map(convert_cell, row), strict=True)) for row in table.rows]
                for key, table in section.tables.items()
            },
        }

    return format_json({"note": SIGNATURE, "rankings": list(map(convert_section, create_sections(rankings, keys)))})


def format_figure(file_format: str, rankings: list[Ranking], keys: TableKeys) -> bytes:
    require_extra("report", "matplotlib")
    from .plots import render_figure

    charts = [(ranking, key, chart) for ranking in rankings for key, chart in create_charts(ranking, keys)]
    if not charts or not set(keys) <= {key for _, key, _ in charts}:
        available_keys = {key: None for ranking in rankings for key, _ in create_charts(ranking, list(TABLE_TITLES))}
        raise InputError(f"These runs have figures only for some tables. Pass --table {', '.join(available_keys)}.")
    if len(charts) > MAX_PANELS:
        raise InputError(
            f"The figure would have {len(charts)} panels, over {MAX_PANELS}. Name fewer runs, or a --table."
        )
    return render_figure([(ranking.title, chart) for ranking, _, chart in charts], file_format, SIGNATURE)


FORMATS: dict[str, Callable[[list[Ranking], TableKeys], str | bytes]] = {
    ".html": format_html,
    ".md": partial(render_template, "md"),
    ".tex": partial(render_template, "tex"),
    ".csv": format_csv,
    ".json": format_json_report,
    **{f".{file_format}": partial(format_figure, file_format) for file_format in ("pdf", "svg", "png")},
}
