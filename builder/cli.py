"""The builder's commands."""

import sys
from pathlib import Path
from typing import Any

import click

from sdlm import builder
from sdlm.console import print_json, print_result, print_table
from sdlm.read_options import ReadOptions, add_read_options

PATH = click.Path(path_type=Path)
seed_option = click.option("--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", default=0, help="Random seed.")
protocol_option = click.option("--protocol", default="standard", help="standard, strict, small, or a TOML file.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an existing --output file.")


@click.command()
@seed_option
@click.option("--source-dir", type=PATH, help="Directory of puzzle files.  [default: raw, or else generated puzzles]")
@click.option("--output-dir", type=PATH, default="release", help="New or empty directory, or a release to replace.")
@protocol_option
@click.option("--dataset-id", metavar="OWNER/NAME", help="Hub repository ID for the dataset card's example.")
@add_read_options
@click.option("--json", "as_json", is_flag=True, help="Print the manifest and the exclusion counts as JSON.")
def build(as_json: bool, **options: Any) -> None:
    """Build a release of splits that do not leak.

    \b
    Example:
      sdlm build --seed 0
      sdlm build --source-dir my-puzzles --protocol small --output-dir small-release
    """
    release = builder.build(**options)
    exclusion_counts = {reason: summary["rows"] for reason, summary in release.audit["exclusions"].items()}
    if as_json:
        print_json({"path": str(release.path), **release.manifest, "exclusions": exclusion_counts})
    else:
        print_build_summary(release, options["output_dir"], exclusion_counts)


def print_build_summary(release: builder.Built, output_directory: Path, exclusion_counts: dict[str, int]) -> None:
    manifest, protocol = release.manifest, release.protocol
    row_count = sum(split["rows"] for split in manifest["splits"].values())
    print_result(f"Built {row_count:,} rows in {output_directory}, with seed {manifest['seed']} under {protocol.name}.")
    print_result(f"Source: {manifest['source']['description']}.\n")
    rows = []
    for name, split in manifest["splits"].items():
        counts = [*(protocol.splits[name].get(bucket, 0) for bucket in protocol.buckets), split["rows"]]
        rows.append([name, *(f"{count:,}" if count else "" for count in counts), split["content_sha256"][:12]])
    print_table(["split", *protocol.buckets, "rows", "content hash"], rows)
    if exclusion_counts:
        formatted_counts = ", ".join(f"{count:,} {reason}" for reason, count in exclusion_counts.items())
        print_result(f"\nSource rows excluded: {formatted_counts}. See metadata/audit.json.")


@click.command()
@click.option("--output-dir", type=PATH, default="raw", help="Directory to download the files to.")
def fetch(output_dir: Path) -> None:
    """Download the 1,415,420 upstream puzzles.

    \b
    Example:
      sdlm fetch && sdlm build --seed 0
    """
    builder.fetch(output_dir)
    print_result(f"The upstream files are in {output_dir}. They have no single license; a release credits them.")


@click.command()
@click.option("--output-dir", type=PATH, required=True, help="New or empty directory.")
@seed_option
@protocol_option
def generate(**options: Any) -> None:
    """Generate a source pool that fills a protocol's quotas.

    \b
    Example:
      sdlm generate --output-dir pool --seed 1 --protocol small
    """
    builder.generate(**options)
    print_result(f"Generated a pool in {options['output_dir']}. Pass it to `sdlm build --source-dir`.")


@click.command()
@click.argument("repo_id")
@click.option("--release", type=PATH, default="release", help="Release directory.")
@click.option("--public", is_flag=True, help="Publish to a public repository; a new one is private by default.")
@click.option("--dry-run", is_flag=True, help="Verify the release and print the changes without pushing.")
def push(**options: Any) -> None:
    """Verify a release and publish it on the Hub.

    The push is one commit, tagged with the release's version. The token comes from `hf auth login` or HF_TOKEN.

    \b
    Example:
      sdlm push my-lab/sudoku-splits --dry-run
    """
    print_result(builder.push(**options).format_summary())


@click.command()
@click.argument("file", type=PATH)
@click.option(
    "--stage", "stages", type=click.IntRange(1, 3), multiple=True, help="Add each cell's lookahead set at this stage."
)
@click.option("--output", type=PATH, help="A .csv, .tsv, .jsonl or .parquet file.  [default: CSV on standard output]")
@overwrite_option
@add_read_options
def label(file: Path, stages: tuple[int, ...], output: Path | None, overwrite: bool, **options: Any) -> None:
    """Solve, rate and identify each puzzle of a file.

    FILE is any puzzle file, a directory of them, or - for standard input.

    \b
    Example:
      sdlm label puzzles.txt --stage 1 --output labeled.parquet
    """
    from .labeling import write_labels

    write_labels(file, stages, output, overwrite, ReadOptions(**options))


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="FILE...")
@click.option("--output", type=PATH, help="Write the first input here, without the rows that overlap the others.")
@overwrite_option
@add_read_options
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def audit(inputs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Find invalid puzzles, duplicates, and overlap between datasets.

    Each FILE is a puzzle file, a directory or a Hub dataset. The exit status is 1 if any is found.

    \b
    Example:
      sdlm audit train.csv test.csv --output clean_train.csv
    """
    from .auditing.results import print_report

    report = builder.audit(*inputs, **options)
    if as_json:
        print_json(report.to_json())
    else:
        print_report(report)
    sys.exit(0 if report.ok else 1)
