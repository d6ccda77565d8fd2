"""File readers and writers that the tests of several packages share."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq


def read_release_rows(release, split="*"):
    return [row for path in sorted(release.glob(f"data/{split}.parquet")) for row in pq.read_table(path).to_pylist()]


def read_directory_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_excluded_rows(release):
    return list(map(json.loads, (release / "metadata/excluded_rows.jsonl").read_text().splitlines()))


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)


def format_flags(settings):
    return [str(part) for name, value in settings.items() for part in (f"--{name}", value)]
