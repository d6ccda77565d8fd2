"""A file that exceeds a limit fails a check that names the limit, in a process limited to 2 GB."""

import gzip
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sdlm.verifier import limits
from sdlm.verifier.directory import ReleaseDirectory
from sdlm.verifier.documents import parse_json
from sdlm.verifier.errors import InvalidFileError
from sdlm.verifier.pool import read_pool
from sdlm.verifier.rows import COLUMNS

MB, GB = 2**20, 2**30
PUZZLE_LINE = b"1" * 81 + b"\n"
MANIFEST_PATH, PROTOCOL_PATH, SPLIT_PATH = "metadata/manifest.json", "metadata/split_spec.json", "data/test.parquet"

MEMORY_LIMITED_SCRIPT = f"""
import resource, sys
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, ({2 * GB}, {2 * GB}))
from sdlm.verifier.cli import verify
verify()
"""
# Thread pools and Arrow's own allocator reserve memory that they never use, and the limit would count it.
LOW_MEMORY_ENVIRONMENT = {"NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "2", "ARROW_DEFAULT_MEMORY_POOL": "system"}


def encode_parquet(columns, copy_count=1, **options):
    table, sink = pa.table(columns), io.BytesIO()
    with pq.ParquetWriter(sink, table.schema, compression="zstd", store_schema=False, **options) as writer:
        for _ in range(copy_count):
            writer.write_table(table)
    return sink.getvalue()


def repeat_as_dictionary(text, count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [text])


def encode_delta_parquet(values):
    return encode_parquet({"puzzle": values}, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")


# The path, a function that returns the content (an int is a count of zero bytes), and the expected limit text.
OVERSIZED_FILES = {
    "stored": ("raw/a.csv", lambda: 8 * GB + 1, "8,589,934,592 bytes"),
    "gzip": ("raw/a.csv.gz", lambda: gzip.compress(PUZZLE_LINE * 100_000) * 400, "bytes when expanded"),
    "dictionary": (
        "raw/a.parquet",
        lambda: encode_parquet({"puzzle": repeat_as_dictionary("1" * MB, 10_000)}),
        "bytes when expanded",
    ),
    "prefixes": ("raw/a.parquet", lambda: encode_delta_parquet(["1" * MB] * 100), "bytes when expanded"),
    "nulls": (SPLIT_PATH, lambda: encode_parquet(dict.fromkeys(COLUMNS, pa.nulls(10**6)), 20), "bytes when expanded"),
    "line": ("raw/a.csv", lambda: 4 * GB, "16,777,216 bytes in a line"),
    "rows": ("raw/a.parquet", lambda: encode_parquet({"puzzle": pa.nulls(10**6)}, 101), "100,000,000 rows"),
    "bad rows": ("raw/a.csv", lambda: b"puzzle\n" + b"1\n" * 2_000_000, "1,000,000 bad rows"),
    "header": ("raw/a.csv", lambda: b"puzzle" + b"," * 4096, "4,096 columns"),
    "keys": ("raw/a.jsonl", lambda: json.dumps(dict.fromkeys(range(4097))).encode(), "4,096 columns"),
    "schema": (SPLIT_PATH, lambda: encode_parquet({str(index): [0] for index in range(4097)}), "4,096 columns"),
    "deep row": ("raw/a.jsonl", lambda: b'{"puzzle":' + b"[" * MB, "64 levels of nesting"),
    "deep protocol": (PROTOCOL_PATH, lambda: b"[" * 65 + b"]" * 65, "64 levels of nesting"),
    "manifest": (MANIFEST_PATH, lambda: 16 * MB + 1, "16,777,216 bytes"),
    "protocol": (PROTOCOL_PATH, lambda: 16 * MB + 1, "16,777,216 bytes"),
    "audit": ("metadata/audit.json", lambda: 4 * GB, "bytes for a source of"),
    "card": ("README.md", lambda: b"---\n" + b"- a\n" * 20_000 + b"---\n", "65,536 characters of front matter"),
}


@pytest.mark.parametrize(("name", "make_content", "limit_text"), OVERSIZED_FILES.values(), ids=OVERSIZED_FILES)
def test_oversized_file_fails_a_check(release_copy, name, make_content, limit_text):
    if name.startswith("raw/"):
        source = {"path": name.removeprefix("raw/"), "rows": 1}
        release_copy.edit_metadata("manifest", lambda manifest: manifest["source"]["files"].append(source))
    with (release_copy.root / name).open("wb") as file:
        (file.truncate if isinstance(content := make_content(), int) else file.write)(content)

    command = [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, release_copy.root]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=os.environ | LOW_MEMORY_ENVIRONMENT, capture_output=True
    )
    (release_copy.root / name).unlink()
    assert (result.returncode, result.stderr) == (1, b"")
    expected_prefix = f"{name} cannot be read: it exceeds the limit of "
    assert any(expected_prefix in line and limit_text in line for line in result.stdout.decode().splitlines())


def test_manifest_that_lists_too_many_rows_fails(release_copy):
    release_copy.edit_metadata("manifest", lambda manifest: manifest["source"]["files"][0].update(rows=100_000_001))
    assert release_copy.get_failed_checks() == {"manifest"}


def test_row_limit_applies_to_all_sources_together(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", limits.Limit(3, "rows"))
    (tmp_path / "raw").mkdir()
    for name in "ab":
        (tmp_path / "raw" / name).write_bytes(PUZZLE_LINE * 2)
    with pytest.raises(InvalidFileError, match="up to b, cannot be read: it exceeds the limit of 3 rows"):
        read_pool(ReleaseDirectory(tmp_path.resolve()), "ab")


def test_expansion_limit_grows_with_stored_size_up_to_the_file_limit():
    assert [limits.compute_expansion_limit(stored_bytes).maximum for stored_bytes in (0, MB, GB)] == [
        64 * MB,
        164 * MB,
        8 * GB,
    ]


def test_line_length_limit_is_inclusive(tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/a").write_bytes(PUZZLE_LINE + b"#" * 16 * MB + b"\r\n" + PUZZLE_LINE)
    (tmp_path / "raw/b").write_bytes(PUZZLE_LINE + b"#" * 16 * MB + b"#\r\n" + PUZZLE_LINE)
    assert len(read_pool(ReleaseDirectory(tmp_path.resolve()), "a").puzzles) == 2
    with pytest.raises(InvalidFileError, match="bytes in a line"):
        read_pool(ReleaseDirectory(tmp_path.resolve()), "b")


def test_nesting_limit_is_inclusive_and_ignores_brackets_in_strings():
    text = "[" * 64 + f'"{"[" * 100}"' + "]" * 64
    assert json.dumps(parse_json(text)) == text
