"""Charts drawn with matplotlib: as images for the HTML page, and as figure files with legends."""

import io
import math
import textwrap
from base64 import b64encode
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter

from .charts import Chart, Series
from .escaping import format_single_line
from .formatting import format_magnitude

PLOT_WIDTH, PLOT_HEIGHT, TEXT_LINE_HEIGHT = 5.5, 2.9, 0.17  # in inches; the width is that of a one-column paper
MAX_LINE_CHARACTERS, MAX_HORIZONTAL_LABELS = 72, 10
MARKERS = "osD^vP*X"  # so that the series differ in gray too
STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a name with dollar signs is not mathtext
    "svg.hashsalt": "sdlm",  # the same runs give the same bytes
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # many publishers refuse Type 3 fonts
    "savefig.dpi": 200,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a919c",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e3e6eb",
    "legend.frameon": False,
}
STYLES = ("default", STYLE)  # not a user's matplotlibrc, whose text.usetex would pass names to LaTeX
EMPTY_METADATA = {"svg": ("Date", "Creator", "Type", "Format"), "pdf": ("CreationDate",), "png": ()}


def create_data_url(chart: Chart) -> str:
    """Return `chart` as an SVG image without a legend."""
    with matplotlib.style.context(STYLES):
        figure = Figure(figsize=(6, 3.3), layout="constrained")
        draw_chart(figure.subplots(), chart)
        return "data:image/svg+xml;base64," + b64encode(save_figure(figure, "svg", {})).decode()


def render_figure(panels: list[tuple[str, Chart]], file_format: str, signature: str) -> bytes:
    """Return a file with a panel for each title and chart, and `signature` at its start or, for PDF, at its end."""
    column_count = min(len(panels), 2)
    rows = [panels[start : start + column_count] for start in range(0, len(panels), column_count)]
    heights = [PLOT_HEIGHT + TEXT_LINE_HEIGHT * max(count_text_lines(*panel) for panel in row) for row in rows]
    with matplotlib.style.context(STYLES):
        figure = Figure(figsize=(PLOT_WIDTH * column_count, sum(heights)), layout="constrained")
        grid = figure.add_gridspec(len(rows), column_count, height_ratios=heights)
        for index, (title, chart) in enumerate(panels):
            draw_panel(figure.add_subfigure(grid[index]), title, chart)
        content = save_figure(figure, file_format, {"Software": signature} if file_format == "png" else {})
    # A comment, and not metadata, which pdfTeX would copy into a paper that includes the figure.
    if file_format == "pdf":
        body, keyword, offset = content.rpartition(b"startxref")
        return body + f"% {signature}\n".encode() + keyword + offset
    return content.replace(b"?>\n", f"?>\n<!-- {signature} -->\n".encode(), 1) if file_format == "svg" else content


def save_figure(figure: Figure, file_format: str, metadata: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, metadata=dict.fromkeys(EMPTY_METADATA[file_format]) | metadata)
    return buffer.getvalue()


def wrap_text(text: str) -> str:
    return textwrap.fill(format_single_line(text), MAX_LINE_CHARACTERS, break_on_hyphens=False)


def count_text_lines(title: str, chart: Chart) -> int:
    texts = [title, chart.legend_note, *(series.label for series, _ in chart.list_drawn_series())]
    return sum(len(wrap_text(text).splitlines()) for text in texts)


def draw_panel(panel: SubFigure, title: str, chart: Chart) -> None:
    axes = panel.subplots()
    lines = draw_chart(axes, chart)
    axes.set_title(wrap_text(title), pad=14)
    labels = [wrap_text(series.label) for series, _ in chart.list_drawn_series()]
    panel.legend(lines, labels, loc="outside lower center", title=chart.legend_note or None, handlelength=3)


def draw_chart(axes: Axes, chart: Chart) -> list[Line2D]:
    """Draw `chart`, and return the line of each series."""
    drawn_series = chart.list_drawn_series()
    lines = [draw_series(axes, *pair, marker) for pair, marker in zip(drawn_series, MARKERS, strict=False)]
    if chart.categories:
        draw_category_axis(axes, chart)
    else:
        draw_log_axis(axes, sorted({x for series, _ in drawn_series for x, _ in series.points}))
    top = min(max(axes.dataLim.ymax * 1.1, 0.01), 1)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, ylim=(-0.03 * top, 1.03 * top))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if top > 0.25 else 1))
    return lines


def draw_series(axes: Axes, series: Series, color: str, marker: str) -> Line2D:
    """Draw `series` inside the band of its intervals or of its spread over seeds. One point gets an error bar."""
    x, estimates = [x for x, _ in series.points], [estimate for _, estimate in series.points]
    bands = [e.interval or (e.value - (e.spread or 0), e.value + (e.spread or 0)) for e in estimates]
    lows, highs = [low for low, _ in bands], [high for _, high in bands]
    if len(set(x)) == 1:
        axes.vlines(x, lows, highs, color=color, linewidth=1)
    else:
        axes.fill_between(x, lows, highs, facecolor=color, alpha=0.11)
    line_style = "--" if series.is_search else "-"
    values = [estimate.value for estimate in estimates]
    return axes.plot(x, values, line_style, color=color, marker=marker, markersize=4, linewidth=1.6)[0]


def draw_category_axis(axes: Axes, chart: Chart) -> None:
    if shaded := [index for index, (_, distribution) in enumerate(chart.categories) if distribution == "out"]:
        for index in shaded:
            axes.axvspan(index - 0.5, index + 0.5, color="#f1f3f6", zorder=0)
        transform = axes.get_xaxis_transform()
        axes.text(shaded[-1] + 0.5, 1.01, "out of distribution", color="#5b6472", ha="right", transform=transform)
    axes.set_xticks(range(len(chart.categories)), [format_single_line(name) for name, _ in chart.categories])
    axes.tick_params("x", labelrotation=45 if len(chart.categories) > MAX_HORIZONTAL_LABELS else 0)
    axes.set_xlim(-0.5, len(chart.categories) - 0.5)


def draw_log_axis(axes: Axes, x_values: list[float]) -> None:
    """Put ticks at powers of two if `x_values` are such counts, and otherwise at round decimal numbers."""
    axes.set_xscale("log")
    axes.set_xlim(x_values[0] / 1.25, x_values[-1] * 1.25)
    decade_count = math.log10(x_values[-1] / x_values[0])
    if x_values[-1] < 1000 and x_values[0] >= 1 and all(math.log2(x).is_integer() for x in x_values):
        axes.xaxis.set_major_locator(LogLocator(2, numticks=12))
    else:
        multiples = (1,) if decade_count > 3 else (1, 2, 5) if decade_count > 0.7 else tuple(range(1, 10))
        axes.xaxis.set_major_locator(LogLocator(10, multiples))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(lambda value, _: format_magnitude(value))
