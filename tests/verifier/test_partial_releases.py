"""Releases to which only some checks apply."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sdlm.verifier import Status, verify
from sdlm.verifier.rows import PUBLIC_COLUMNS

ROW_CHECKS = {
    "schema",
    "validity",
    "unique_solutions",
    "ids",
    "order",
    "split_labels",
    "buckets",
    "difficulty",
    "held_out",
    "overlap",
}
SOURCE_CHECKS = {"raw_hashes", "source_files", "source_rows", "boundary", "selection", "excluded_rows", "audit_counts"}


def write_foreign_release(release_copy):
    root = release_copy.root.with_name("foreign")
    (root / "data").mkdir(parents=True)
    schema = pa.schema(PUBLIC_COLUMNS | {"clues": pa.int64(), "puzzle": pa.large_string()})
    for split, rows in release_copy.splits.items():
        pq.write_table(pa.Table.from_pylist(rows, schema), root / f"data/{split}.parquet")
    return root


def test_source_checks_are_not_checked_without_raw(release_copy):
    shutil.rmtree(release_copy.root / "raw")
    report = verify(release_copy.root)
    assert report.ok
    assert set(report.having(Status.NOT_CHECKED)) == SOURCE_CHECKS | {"mean_rating"}


@pytest.mark.parametrize("manifest", [None, '{"release_version": "1.1.0"}'])
def test_foreign_release_with_only_public_columns_passes_the_row_checks(release_copy, manifest):
    root = write_foreign_release(release_copy)
    if manifest:
        (root / "metadata").mkdir()
        (root / "metadata/manifest.json").write_text(manifest)
    report = verify(root)
    assert report.ok
    assert set(report.having(Status.PASSED)) == ROW_CHECKS


def test_foreign_release_is_compared_with_its_raw_files(release_copy):
    release_copy.find_row("train", "r0")["official_rating"] = 0.5
    root = write_foreign_release(release_copy)
    shutil.copytree(release_copy.root / "raw", root / "raw")
    report = verify(root)
    assert set(report.having(Status.FAILED)) == {"source_rows"}
    assert "boundary" in report.having(Status.PASSED)


def test_foreign_id_scheme_and_order_are_not_faults(release_copy):
    for rows in release_copy.splits.values():
        rows.reverse()
        for row in rows:
            row["example_id"] = row["example_id"][:16]
    report = verify(write_foreign_release(release_copy))
    assert report.ok
    assert set(report.having(Status.PASSED)) == ROW_CHECKS - {"ids", "order"}


def test_leak_in_a_foreign_release_fails(release_copy):
    release_copy.splits["validation"].append(dict(release_copy.find_row("test", "r5_19")))
    release_copy.recompute_and_save()
    assert set(verify(write_foreign_release(release_copy)).having(Status.FAILED)) == {"overlap", "held_out", "boundary"}


def test_rows_skipped_for_mean_rating_are_trusted(release_copy):
    release_copy.edit_metadata("manifest", lambda manifest: manifest.update(protocol="mine"))
    release_copy.edit_metadata("split_spec", lambda spec: spec.update(name="mine", mean_rating_boundary=5))
    row = release_copy.find_row("train", "r0")
    entry = {"source_file": row["source_file"], "source_row_index": row["source_row_index"], "reason": "mean_rating"}
    (release_copy.root / "metadata/excluded_rows.jsonl").write_text(json.dumps(entry) + "\n")
    release_copy.update_file_hashes()
    report = verify(release_copy.root)
    assert "mean_rating_skips" in report.having(Status.NOT_CHECKED)
    assert "excluded_rows" in report.having(Status.PASSED)
    assert row["puzzle"] in report.having(Status.FAILED)["selection"].faults[0].examples[0]
