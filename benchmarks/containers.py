"""Time `audit` and the reader alone on the same puzzles in each container, relative to CSV."""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.inputs import generate_transformed_copies
from sdlm import builder, sudoku
from sdlm.console import print_table
from sdlm.puzzles import read_rows
from sdlm.sudoku.text import format_grids

SHARD_COUNT = 4
DATASETS_BATCH_ROWS = 1000  # as `save_to_disk` writes them


def write_containers(directory: Path, grids: dict[str, sudoku.Grids]) -> Iterator[Path]:
    """Write `grids` in each container, and yield its path. The file's stem names the representation of a grid."""
    texts = pa.table({name: format_grids(array).cast(pa.string()) for name, array in grids.items()})
    lists = pa.table({name: pa.FixedSizeListArray.from_arrays(array.ravel(), 81) for name, array in grids.items()})
    csv.write_csv(texts, path := directory / "text.csv", csv.WriteOptions(quoting_style="none"))
    yield path
    for stem, table in (("text", texts), ("lists", lists)):
        pq.write_table(table, path := directory / f"{stem}.parquet")
        yield path
        with pa.ipc.new_stream(path := directory / f"{stem}.arrow", table.schema) as writer:
            writer.write_table(table, DATASETS_BATCH_ROWS)
        yield path
        lines = b"".join(msgspec.json.Encoder().encode_lines(batch.to_pylist()) for batch in table.to_batches(10_000))
        (path := directory / f"{stem}.jsonl").write_bytes(lines)
        yield path
        (path := directory / f"{stem}.json").write_bytes(b"[%b]" % lines.strip().replace(b"\n", b","))
        yield path
    characters = np.full((len(texts), 81, 2), ord(" "), np.uint8)
    characters[:, :, 0], characters[:, -1, 1] = grids["puzzle"] + ord("0"), ord("\n")
    characters.tofile(path := directory / "numbers.txt")
    yield path
    np.save(path := directory / "array.npy", grids["puzzle"])
    yield path
    np.save(path := directory / "one-hot.npy", np.eye(10, dtype=np.bool_)[grids["puzzle"]])
    yield path
    np.savez(path := directory / "arrays.npz", **grids)
    yield path
    (path := directory / "shards").mkdir()
    for index, indices in enumerate(np.array_split(np.arange(len(texts)), SHARD_COUNT)):
        pq.write_table(texts.take(indices), path / f"test-{index:05}-of-{SHARD_COUNT:05}.parquet")
    yield path
    (path := directory / "hrm").mkdir()
    for name, array in zip(("inputs", "labels"), grids.values(), strict=True):
        np.save(path / f"all__{name}.npy", array + 1)
    yield path
    if find_spec("torch"):
        import torch

        torch.save({name: torch.from_numpy(array) for name, array in grids.items()}, path := directory / "tensors.pt")
        yield path


def measure_call(function: Callable[[], object]) -> np.ndarray:
    """Return the wall-clock seconds and the CPU seconds of one call."""
    start_times = np.array([time.perf_counter(), time.process_time()])
    function()
    return np.array([time.perf_counter(), time.process_time()]) - start_times


@click.command(help=__doc__)
@click.argument("puzzle_file", type=click.Path(exists=True, path_type=Path))
@click.option("--rows", "row_count", default=1_000_000, help="The number of symmetric copies of the file's puzzles.")
def main(puzzle_file: Path, row_count: int) -> None:
    seeds = np.concatenate([rows.puzzles for rows in read_rows(puzzle_file)])
    puzzles = np.concatenate([block for _, block in generate_transformed_copies(seeds, "containers", row_count)])
    builder.audit(puzzle_file)  # loads the kernels
    seconds_by_name = {}
    with tempfile.TemporaryDirectory() as directory:
        for path in write_containers(Path(directory), {"puzzle": puzzles, "solution": sudoku.solve(puzzles)}):
            _, read_cpu_seconds = measure_call(partial(deque, read_rows(path), maxlen=0))
            seconds_by_name[path.name] = np.append(measure_call(partial(builder.audit, path)), read_cpu_seconds)
    rows = [
        [
            name,
            *(
                f"{value:.2f} s, {value / csv_value:.2f}x"
                for value, csv_value in zip(seconds, seconds_by_name["text.csv"], strict=True)
            ),
        ]
        for name, seconds in seconds_by_name.items()
    ]
    print_table(["container", "audit", "audit CPU", "reader CPU"], rows)


if __name__ == "__main__":
    main()
