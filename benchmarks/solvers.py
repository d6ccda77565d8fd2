"""Compare trained solvers on real puzzles, in buckets that go beyond those of the protocol."""

from pathlib import Path

import click
import numpy as np
import pyarrow.csv
from matplotlib.figure import Figure
from numpy.typing import NDArray

from sdlm.harness import open_run
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.reports.methods import describe_given_constraints, describe_method
from sdlm.harness.storage.runs import Run

BUCKET_STARTS = {"r0": 0, "r1_4": 1, "r5_19": 5, "r20_49": 20, "r50_99": 50, "r100+": 100}
FIRST_HARD_RATING = 20
PANELS = {"r1_4": range(1, 5), "r5_19": range(5, 20), "r20 and above": range(20, 10**6)}


def find_buckets(ratings: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.digitize(ratings, list(BUCKET_STARTS.values())) - 1


def read_results(run: Run) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.float64], NDArray[np.float64]]:
    """Return each puzzle's rating, whether it is solved, its passes and its FLOPs."""
    answers = run.answers()
    is_solved = run.task.compute_metrics(answers)["solved"].numerators
    return answers["rating"].to_numpy(), is_solved, answers["passes"].to_numpy(), answers["flops"].to_numpy()


def format_table(runs: dict[str, Run]) -> str:
    """Return a Markdown table. Its cost columns are means over the rows of `r5_19`."""
    header = ["Solver", "Method", "Given the constraints", "Parameters", "Passes", "FLOPs", *BUCKET_STARTS]
    rows = [header, ["---"] * 3 + ["---:"] * (len(header) - 3)]
    for label, run in runs.items():
        ratings, is_solved, passes, flops = read_results(run)
        buckets, is_cost_row = find_buckets(ratings), np.isin(ratings, PANELS["r5_19"])
        costs = (
            f"{run.settings['parameters']:,}",
            f"{passes[is_cost_row].mean():,.0f}",
            f"{flops[is_cost_row].mean():.1e}",
        )
        scores = (f"{is_solved[buckets == index].mean():.1%}" for index in range(len(BUCKET_STARTS)))
        rows.append([label, describe_method(run), describe_given_constraints(run), *costs, *scores])
        print(f"{label}: {np.bincount(buckets).tolist()} rows; {(~is_solved).sum():,} unsolved")
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw_curves(runs: dict[str, Run], path: Path) -> None:
    """Plot, for every limit on passes, the share of puzzles that halt solved within it against the mean FLOPs spent."""
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharex=True, sharey=True)
    for label, run in runs.items():
        ratings, *columns = read_results(run)
        for axes, (title, panel_ratings) in zip(panels, PANELS.items(), strict=True):
            is_selected = (ratings >= panel_ratings.start) & (ratings < panel_ratings.stop)
            is_solved, passes, flops = (column[is_selected] for column in columns)
            limits = np.geomspace(passes.min(), passes.max(), 100)[:, None]
            costs = (np.minimum(limits / passes, 1) * flops).mean(axis=1)
            shares = (is_solved & (passes <= limits.round())).mean(axis=1)
            axes.plot(costs, 100 * shares, marker="o", markevery=[-1], label=f"{label} ({describe_method(run)})")
            axes.set(title=title, xscale="log", xlabel="mean FLOPs for a puzzle")
            axes.grid(True, alpha=0.3)
    panels[0].set_ylabel("solved, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(runs), frameon=False)
    figure.savefig(path, dpi=110)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("sample")
@click.argument("puzzle_file", type=click.Path(exists=True, path_type=Path))
@click.argument("output", type=click.Path(path_type=Path))
@click.option("--rows", "row_count", default=200, help="Rows of each bucket below rating 20.")
@click.option("--hard-rows", "hard_row_count", default=100, help="Rows of each other bucket.")
def write_sample(puzzle_file: Path, output: Path, row_count: int, hard_row_count: int) -> None:
    """Write a fixed random sample of each bucket of PUZZLE_FILE to the CSV file OUTPUT."""
    dataset = load_dataset(puzzle_file, None)
    table = dataset.table.take(np.argsort(dataset.compute_row_keys())).select(["puzzle", "solution", "rating"])
    buckets = find_buckets(table["rating"].to_numpy())
    indices = [
        np.flatnonzero(buckets == index)[: row_count if start < FIRST_HARD_RATING else hard_row_count]
        for index, start in enumerate(BUCKET_STARTS.values())
    ]
    pyarrow.csv.write_csv(table.take(np.concatenate(indices)), output)


@main.command("compare")
@click.argument("labeled_runs", nargs=-1, required=True, metavar="LABEL=RUN...")
@click.option("--figure", "figure_path", type=click.Path(path_type=Path), help="Also plot accuracy against FLOPs.")
def compare_runs(labeled_runs: tuple[str, ...], figure_path: Path | None) -> None:
    """Print a table of the runs by bucket."""
    runs = {label: open_run(path) for label, _, path in (text.partition("=") for text in labeled_runs)}
    print(format_table(runs))
    if figure_path:
        draw_curves(runs, figure_path)


if __name__ == "__main__":
    main()
