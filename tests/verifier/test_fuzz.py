"""Seeded corruption of every kind of file that the verifier parses.

SDLM_FUZZ_ROUNDS sets the number of rounds of each test.
"""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

from sdlm.verifier import CannotVerify, Status, puzzle_files, verify
from sdlm.verifier.cli import format_report
from sdlm.verifier.directory import ReleaseDirectory
from sdlm.verifier.errors import InvalidFileError
from sdlm.verifier.pool import read_pool
from sdlm.verifier.protocol import read_protocol
from sdlm.verifier.rows import read_rows

TOKENS = [b"\0", b"\xff", b'"', b"\n", b"\r", b",", b"#", b"[", b"{", b"-", b"\\ud800", b"9" * 30, b"!!int ", b"*a"]
VALUES = [None, True, 0, -1, 2**63, 10**400, 0.5, float("nan"), "", "test", "../x", "\0", "\ud800", [], {}, [[]], [0]]
# The manifest is not hashed, and no other file repeats these values.
UNCHECKED_KEYS = ("sdlm_version", "dataset_id", "description")


def create_rngs(default_rounds):
    """Return a seeded generator for each round."""
    return map(random.Random, range(int(os.environ.get("SDLM_FUZZ_ROUNDS", default_rounds))))


def corrupt_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        # Headers and footers are a small part of a file, and most of its structure.
        offset = int(len(data) * rng.random() ** 3)
        start = rng.choice([offset, len(data) - offset])
        replacement = rng.choice([b"", rng.randbytes(1), rng.choice(TOKENS), data[offset : offset + 40]])
        data[start : start + rng.choice([len(replacement)] * 5 + [0, 1, len(data)])] = replacement
    return bytes(data)


def corrupt_value(value, rng):
    if not (value and isinstance(value, list | dict)) or rng.random() < 0.05:
        return rng.choice(VALUES)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = corrupt_value(value[key], rng)
    return value


def corrupt_json(value, rng):
    if rng.random() < 0.3:
        return corrupt_bytes(json.dumps(value).encode(), rng)
    return json.dumps(corrupt_value(value, rng)).encode()


def corrupt_column(table, rng):
    """Return `table` with one value changed, or with one column of another type."""
    index = rng.randrange(table.num_columns)
    values = table.column(index).to_pylist()
    if rng.random() < 0.5:
        edge_cases = {str: ["", "0" * 81, "é" * 81, "1" * 81], int: [-1, 2**31 - 1], float: [float("inf"), -1e308]}
        values[rng.randrange(len(values))] = rng.choice([None, *edge_cases.get(type(values[0]), [])])
        return table.set_column(index, table.field(index), pa.array(values, table.field(index).type))
    replacement = rng.choice([None, "", b"\xff", 2**62, 0.5, True, [1], {"a": 1}])
    return table.set_column(index, table.column_names[index], pa.array([replacement] * len(values)))


def encode_parquet(table, **options):
    pq.write_table(table, sink := io.BytesIO(), **options)
    return sink.getvalue()


def get_failed_checks(root):
    try:
        report = verify(root)
    except CannotVerify as error:
        assert "Upgrade sdlm" in error.message
        return {"manifest"}
    assert all(len(line.encode()) < 4000 for line in format_report(report))
    return set(report.having(Status.FAILED))


def drop_unchecked_keys(value):
    if not isinstance(value, dict):
        return value
    return {key: drop_unchecked_keys(item) for key, item in value.items() if key not in UNCHECKED_KEYS}


def format_grids(grids):
    """Return each of `grids` as 81 digits, or None if it is malformed."""
    return ["".join(map(str, grid)) if grid.max() <= 9 else None for grid in grids]


def is_valid_pair(puzzle, solution):
    if puzzle is None or solution is None:
        return False
    grid = np.array(list(solution)).reshape(9, 9)
    units = [*grid, *grid.T, *grid.reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(9, 9)]
    keeps_clues = all(clue in ("0", digit) for clue, digit in zip(puzzle, solution, strict=True))
    return keeps_clues and all(set(unit) == set("123456789") for unit in units)


def test_corrupt_manifest_never_passes(release_copy):
    path = release_copy.root / "metadata/manifest.json"
    original = json.loads(path.read_text())
    for rng in create_rngs(25):
        path.write_bytes(corrupt_json(original, rng))
        if not get_failed_checks(release_copy.root):
            assert drop_unchecked_keys(json.loads(path.read_text())) == drop_unchecked_keys(original)


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "metadata/split_spec.json",
        "metadata/audit.json",
        "metadata/excluded_rows.jsonl",
        "data/test.parquet",
    ],
)
def test_other_corrupt_file_fails_its_hash_and_crashes_no_check(release_copy, name):
    path, source_file = release_copy.root / name, release_copy.find_row("train", "r0")["source_file"]
    entry = {"source_file": source_file, "source_row_index": 0, "reason": "overlap"}
    stored = path.read_bytes()
    original = json.dumps(entry).encode() if name.endswith(".jsonl") else stored
    for rng in create_rngs(8):
        if name.endswith(".md") or rng.random() < 0.3:
            data = corrupt_bytes(original, rng)
        elif name.endswith(".parquet"):
            data = encode_parquet(corrupt_column(pq.read_table(io.BytesIO(original)), rng))
        else:
            data = json.dumps(corrupt_value(json.loads(original), rng)).encode()
        path.write_bytes(data)
        assert ("file_hashes" in get_failed_checks(release_copy.root)) == (data != stored)


def test_corrupt_protocol_is_consistent_or_rejected(release_copy):
    path = release_copy.root / "metadata/split_spec.json"
    original = json.loads(path.read_text())
    for rng in create_rngs(1000):
        path.write_bytes(corrupt_json(original, rng))
        try:
            protocol = read_protocol(ReleaseDirectory(release_copy.root.resolve()))
        except InvalidFileError as error:
            assert str(error).startswith("metadata/split_spec.json")
        else:
            quotas = [quota for split in protocol.splits.values() for quota in split.values()]
            assert sum(group.quota for group in protocol.iter_groups()) == sum(quotas)
            lower_edges = [subrange.interval[0] if subrange.interval else np.nan for subrange in protocol.subranges]
            assert protocol.find_subranges(np.array(lower_edges, float)).tolist() == list(range(len(lower_edges)))


def test_corrupt_split_is_read_as_pyarrow_reads_it_or_rejected(small_release, tmp_path):
    table, path = pq.read_table(small_release / "data/test.parquet")[:8], tmp_path / "a.parquet"
    uncompressed = encode_parquet(table, compression="none", use_dictionary=False, store_schema=False)
    originals = [encode_parquet(table), uncompressed]
    for rng in create_rngs(400):
        path.write_bytes(corrupt_bytes(rng.choice(originals), rng))
        rows = read_rows(ReleaseDirectory(tmp_path.resolve()), {"test": path.name}, is_native=rng.random() < 0.5)
        if rows.unreadable_paths:
            assert path.name in rows.schema_faults[-1].problem
            continue
        columns = pq.ParquetFile(path).read(["puzzle", "solution"]).to_pydict()
        puzzles, solutions = (
            [text if re.fullmatch("[0-9]{81}", text or "") else None for text in texts] for texts in columns.values()
        )
        assert (format_grids(rows.puzzles), format_grids(rows.solutions)) == (puzzles, solutions)
        assert rows.is_valid.tolist() == list(map(is_valid_pair, puzzles, solutions, strict=True))


def test_inconsistent_parquet_footer_does_not_abort_the_process(tmp_path):
    optional_field, required_field = b"\x25\x02\x18\x06puzzle", b"\x25\x00\x18\x06puzzle"
    data = encode_parquet(pa.table({"puzzle": ["1"]}), store_schema=False)
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/a.parquet").write_bytes(data.replace(optional_field, required_field))
    with pytest.raises(InvalidFileError, match=r"raw/a\.parquet cannot be read"):
        read_pool(ReleaseDirectory(tmp_path.resolve()), ["a.parquet"])


def encode_source_files(vectors):
    """Return the content of a source file with `vectors` in each format, by file name."""
    records = [{"puzzle": row["puzzle"], "solution": row["solution"], "rating": 1.0} for row in vectors]
    lines = "".join("{puzzle},{solution},{rating}\n".format(**record) for record in records)
    table = f"puzzle,solution,rating\n{lines}".encode()
    return {
        "a.csv": table,
        "a.csv.gz": gzip.compress(table, mtime=0),
        "a.csv.bz2": bz2.compress(table),
        "a.csv.xz": lzma.compress(table),
        "a.csv.zst": pa.compress(table, "zstd", asbytes=True),
        "a.txt": "".join(f"{record['puzzle']}\n" for record in records).encode(),
        "a.sdk": "".join(records[0]["puzzle"][start : start + 9] + "\n" for start in range(0, 81, 9)).encode(),
        "a.jsonl": "".join(json.dumps(record) + "\n" for record in records).encode(),
        "a.parquet": encode_parquet(pa.Table.from_pylist(records), compression="none"),
    }


def read_lines(path):
    """Return the decompressed lines of `path`, or the puzzles of a Parquet file, without the verifier's readers."""
    if path.suffix == ".parquet":
        return [text or "" for text in pq.ParquetFile(path).read(["puzzle"])["puzzle"].to_pylist()]
    with xopen(path, "rb", threads=0) as file:
        return [line.decode() for line in file.read().splitlines()]


def test_corrupt_source_file_keeps_its_intact_rows_or_is_rejected(vectors, tmp_path):
    (tmp_path / "raw").mkdir()
    files = list(encode_source_files(vectors[:6]).items())
    for rng in create_rngs(600):
        name, data = rng.choice(files)
        (path := tmp_path / "raw" / name).write_bytes(data)
        original_lines = read_lines(path)
        path.write_bytes(corrupt_bytes(data, rng))
        try:
            pool = read_pool(ReleaseDirectory(tmp_path.resolve()), [name])
        except InvalidFileError as error:
            assert str(error).startswith(f"raw/{name} cannot be read")
            continue
        lines, puzzles = read_lines(path), format_grids(pool.puzzles)
        file_digits = re.sub("[^0-9]", "", re.sub("[._]", "0", "".join(lines)))
        assert all(puzzle in file_digits for puzzle in puzzles if puzzle)
        valid_puzzles, valid_solutions = (
            format_grids(grids[pool.is_valid]) for grids in (pool.puzzles, pool.solutions)
        )
        assert all(map(is_valid_pair, valid_puzzles, valid_solutions, strict=True))
        # In a CSV file, a corrupt header or an opening quote also affects intact lines.
        if ".csv" not in name or (lines[:1] == original_lines[:1] and '"' not in "".join(lines)):
            intact_text = "\n".join(set(lines) & set(original_lines))
            assert {row["puzzle"] for row in vectors[:6] if row["puzzle"] in intact_text} <= set(puzzles)


def test_any_block_size_agrees_with_the_csv_module(vectors, tmp_path, monkeypatch):
    for rng in create_rngs(100):
        notes = ["".join(rng.choices('a# ,"\né', k=rng.randrange(6))) for _ in range(8)]
        records = [[row["puzzle"], f"<{note}>"] for row, note in zip(vectors, notes, strict=False)]
        with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["puzzle", "source"], *records])
        monkeypatch.setattr(puzzle_files, "BLOCK_SIZE", rng.randrange(20, 500))
        table = puzzle_files.read_puzzle_file(tmp_path / "a.csv")
        assert [[row["puzzle"], row["source"]] for row in table.to_pylist()] == records
