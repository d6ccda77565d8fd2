"""Each kind of corruption, and the exact set of checks that it fails."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sdlm.verifier import Status, verify
from sdlm.verifier.solver import solve_puzzles

# A changed source changes the selection, and with it the expected audit and excluded rows.
SELECTION_CHECKS = {"selection", "excluded_rows", "audit_counts"}


def test_built_release_passes_all_checks_except_mean_rating(small_release):
    report = verify(small_release)
    assert report.ok is True
    assert set(report.having(Status.NOT_CHECKED)) == {"mean_rating"}
    assert report.rows == {"train": 1536, "validation": 192, "test": 400, "test_ood_confirm": 400}


def test_recomputing_ids_and_hashes_alone_fails_nothing(release_copy):
    release_copy.recompute_and_save()
    assert release_copy.get_failed_checks() == set()


# Modified rows, with every id and hash recomputed


def test_transformed_test_puzzle_in_train_fails_overlap(release_copy, apply_symmetry):
    test_row, row = release_copy.find_row("test", "r0"), release_copy.find_row("train", "r0")
    release_copy.replace_puzzle(row, *apply_symmetry(test_row["puzzle"], test_row["solution"]))
    row.update(canonical_id=test_row["canonical_id"], solution_class_id=test_row["solution_class_id"])

    def record_overlap(audit):
        for entry in audit["overlap"]:
            if {entry["a"], entry["b"]} == {"train", "test"}:
                entry.update(symmetry=1, solution_grid=1)

    release_copy.edit_metadata("audit", record_overlap)
    release_copy.recompute_and_save()
    failed = verify(release_copy.root).having(Status.FAILED)
    assert failed.keys() - SELECTION_CHECKS == {"overlap"}
    (fault,) = failed["overlap"].faults
    assert "symmetry" in fault.problem
    assert test_row["puzzle"] in fault.examples[0]


def test_shared_solution_grid_with_distinct_ids_fails_overlap_and_class_ids(release_copy, apply_symmetry):
    original, row = release_copy.find_row("train", "r0"), release_copy.find_row("train", "original")
    release_copy.replace_puzzle(
        row, *apply_symmetry(original["solution"][:9] + original["puzzle"][9:], original["solution"])
    )
    release_copy.recompute_and_save()
    assert release_copy.get_failed_checks() - SELECTION_CHECKS == {"overlap", "class_ids", "audit_overlap"}


def test_puzzle_with_two_solutions_fails_unique_solutions(release_copy, to_grids):
    # Emptying a rectangle of two digits that lies in two boxes leaves exactly two ways to fill it.
    row, puzzle = next(
        (row, "".join("0" if cell in (a, b, a + 9, b + 9) else digit for cell, digit in enumerate(solution)))
        for row in release_copy.splits["train"]
        if row["official_rating"] is not None
        for solution in [row["solution"]]
        for a in range(9)
        for b in range(a)
        if (solution[a], solution[b]) == (solution[b + 9], solution[a + 9])
    )
    assert solve_puzzles(to_grids([puzzle]))[0].tolist() == [2]
    release_copy.replace_puzzle(row, puzzle, row["solution"])
    release_copy.recompute_and_save()
    assert release_copy.get_failed_checks() - SELECTION_CHECKS == {"unique_solutions"}


def test_hard_row_in_validation_fails_held_out(release_copy):
    easy_row, hard_row = release_copy.find_row("validation", "r0"), release_copy.find_row("test", "r5_19")
    release_copy.splits["validation"].remove(easy_row)
    release_copy.splits["test"].remove(hard_row)
    release_copy.splits["validation"].append(hard_row)
    release_copy.recompute_and_save()
    assert release_copy.get_failed_checks() == {"held_out", "quotas", "boundary", "selection"}


def test_valid_row_that_the_seed_does_not_select_fails_selection(release_copy):
    row = release_copy.find_row("train", "original")
    selected_puzzles = {other["puzzle"] for rows in release_copy.splits.values() for other in rows}
    records = release_copy.read_source(row["source_file"])[1:]
    source_record = records[row["source_row_index"]]
    puzzle_column, solution_column = source_record.index(row["puzzle"]), source_record.index(row["solution"])
    index = next(index for index, record in enumerate(records) if record[puzzle_column] not in selected_puzzles)
    row.update(puzzle=records[index][puzzle_column], solution=records[index][solution_column], source_row_index=index)
    release_copy.recompute_and_save()
    assert release_copy.get_failed_checks() == {"selection"}


@pytest.mark.parametrize(
    ("other_split", "expected"), [("validation", {"selection"}), ("test", {"selection", "boundary"})]
)
def test_rows_swapped_between_splits_fail_selection(release_copy, other_split, expected):
    first, second = release_copy.find_row("train", "r0"), release_copy.find_row(other_split, "r0")
    first_copy = dict(first)
    first.update(second)
    second.update(first_copy)
    release_copy.recompute_and_save()
    assert release_copy.get_failed_checks() == expected


def test_row_that_differs_from_its_source_fails_source_rows(release_copy, apply_symmetry):
    row = release_copy.find_row("train", "r0")
    row["puzzle"], row["solution"] = apply_symmetry(row["puzzle"], row["solution"])
    release_copy.recompute_and_save()
    assert release_copy.get_failed_checks() == {"source_rows"}


def test_invalid_solution_fails_validity(release_copy):
    row = release_copy.find_row("test", "r0")
    cell = row["puzzle"].index("0")
    row["solution"] = row["solution"][:cell] + str(int(row["solution"][cell]) % 9 + 1) + row["solution"][cell + 1 :]
    release_copy.recompute_and_save()
    report = verify(release_copy.root)
    assert set(report.having(Status.FAILED)) == {"validity", "source_rows"}
    assert {"overlap", "unique_solutions"} <= report.having(Status.NOT_CHECKED).keys()


def test_unequal_subrange_shares_fail_quotas(release_copy):
    row = next(row for row in release_copy.splits["test"] if row["difficulty_subbucket"] == "r1")
    row.update(official_rating=2.0, difficulty_subbucket="r2")
    release_copy.recompute_and_save()
    assert release_copy.get_failed_checks() == {"quotas", "source_rows"}


def test_duplicate_row_fails_overlap(release_copy):
    release_copy.splits["test"].append(dict(release_copy.splits["test"][0]))
    release_copy.recompute_and_save()
    assert release_copy.get_failed_checks() == {"quotas", "overlap", "audit_overlap"}


# Modified rows, with correct file and content hashes


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        ("example_id", "0" * 64, {"ids"}),
        ("digit_normalized_id", "0" * 64, {"ids"}),
        ("puzzle_id", "f" * 64, {"ids", "order"}),
        ("puzzle", "123", {"validity", "source_rows"}),
        ("clues", 80, {"validity"}),
        ("rating", 7, {"rating"}),
        ("difficulty_bucket", "r1_4", {"buckets"}),
        ("difficulty_subbucket", "r1", {"buckets"}),
        ("official_rating", 0.5, {"source_rows"}),
        ("source_collection", "elsewhere", {"source_rows"}),
        ("source_row_index", 10**9, {"ids", "source_rows", "selection"}),
        ("release_split", "test", {"split_labels"}),
        ("canonical_id", "none", {"class_ids"}),
        ("mean_rating", None, {"schema"}),
    ],
)
def test_incorrect_column_value_fails_its_checks(release_copy, column, value, expected):
    release_copy.find_row("train", "r0")[column] = value
    release_copy.save_splits()
    assert release_copy.get_failed_checks() == expected


@pytest.mark.parametrize("column", ["canonical_id", "solution_class_id"])
def test_one_id_for_two_classes_fails_class_ids(release_copy, column):
    release_copy.splits["train"][0][column] = release_copy.splits["test"][0][column]
    release_copy.save_splits()
    assert release_copy.get_failed_checks() == {"class_ids"}


def test_unsorted_rows_fail_order(release_copy):
    release_copy.splits["test"].reverse()
    release_copy.save_splits()
    assert release_copy.get_failed_checks() == {"order"}


@pytest.mark.parametrize(
    "mutate",
    [
        lambda table: table.drop_columns("solution"),
        lambda table: table.append_column("note", table["puzzle"]),
        lambda table: table.append_column("puzzle", table["puzzle"]),
        lambda table: table.drop_columns("clues").append_column("clues", table["clues"].cast(pa.int64())),
    ],
    ids=["missing", "extra", "twice", "retyped"],
)
def test_incorrect_columns_fail_schema(release_copy, mutate):
    path = release_copy.root / "data/test.parquet"
    pq.write_table(mutate(pq.read_table(path)), path)
    release_copy.update_file_hashes()
    assert release_copy.get_failed_checks() == {"schema"}


# Modified metadata, with correct file hashes


@pytest.mark.parametrize(
    ("document", "mutate", "expected"),
    [
        ("manifest", lambda manifest: manifest["source"].update(kind="upstream"), {"source_files"}),
        ("manifest", lambda manifest: manifest["source"]["files"][0].update(rows=1), {"source_files"}),
        ("manifest", lambda manifest: manifest["splits"]["test"].update(rows=1), {"content_hashes"}),
        ("manifest", lambda manifest: manifest["splits"]["test"].update(content_sha256="0"), {"content_hashes"}),
        ("manifest", lambda manifest: manifest["files"].pop("metadata/audit.json"), {"manifest"}),
        ("manifest", lambda manifest: manifest.update(seed="0"), {"manifest"}),
        ("manifest", lambda manifest: manifest.update(seed=1), {"selection"}),
        ("manifest", lambda manifest: manifest.update(protocol="standard"), {"protocol"}),
        (
            "split_spec",
            lambda spec: spec["splits"]["train"].update(r0=511),
            {"protocol", "quotas", "selection", "audit_counts"},
        ),
        ("split_spec", lambda spec: spec["buckets"].update(r0=[0, 2]), {"protocol"}),
        ("audit", lambda audit: audit["overlap"][0].update(symmetry=1), {"audit_overlap"}),
        ("audit", lambda audit: audit["overlap"].pop(), {"audit_overlap"}),
        ("audit", lambda audit: audit["exclusions"].update(no_side={"rows": 1, "examples": []}), {"audit_counts"}),
        ("audit", lambda audit: audit["groups"][0]["strata"][0].update(taken=999), {"audit_counts"}),
        ("audit", lambda audit: audit["groups"].pop(), {"audit_counts"}),
    ],
)
def test_incorrect_metadata_fails_its_checks(release_copy, document, mutate, expected):
    release_copy.edit_metadata(document, mutate)
    release_copy.update_file_hashes()
    assert release_copy.get_failed_checks() == expected


def test_small_release_named_standard_fails_protocol(release_copy):
    release_copy.edit_metadata("manifest", lambda manifest: manifest.update(protocol="standard"))
    release_copy.edit_metadata("split_spec", lambda spec: spec.update(name="standard"))
    release_copy.update_file_hashes()
    assert release_copy.get_failed_checks() == {"protocol"}


@pytest.mark.parametrize("reason", ["mean_rating", "several_solutions", "overlap", "clue_mismatch", "rating_mismatch"])
def test_selected_row_listed_as_excluded_fails_excluded_rows(release_copy, reason):
    row = release_copy.find_row("train", "r0")
    entry = {"source_file": row["source_file"], "source_row_index": row["source_row_index"], "reason": reason}
    (release_copy.root / "metadata/excluded_rows.jsonl").write_text(json.dumps(entry) + "\n")
    release_copy.edit_metadata(
        "audit", lambda audit: audit["exclusions"].update({reason: {"rows": 1, "examples": [entry]}})
    )
    release_copy.update_file_hashes()
    assert release_copy.get_failed_checks() == {"excluded_rows"}


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [("data/test.parquet", "data/*.parquet"), ("configs:", "settings:"), ("configs:", "configs: ["), ("---", "")],
)
def test_incorrect_front_matter_fails_card(release_copy, old_text, new_text):
    card = release_copy.root / "README.md"
    card.write_text(card.read_text(encoding="utf-8").replace(old_text, new_text), encoding="utf-8")
    release_copy.update_file_hashes()
    assert release_copy.get_failed_checks() == {"card"}


# Corrupt, missing and extra files


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("data/train.parquet", {"file_hashes", "schema"}),
        ("metadata/manifest.json", {"manifest"}),
        ("metadata/split_spec.json", {"file_hashes", "protocol"}),
        ("metadata/audit.json", {"file_hashes", "audit_overlap"}),
        ("metadata/excluded_rows.jsonl", {"file_hashes", "excluded_rows"}),
        ("docs/BUILDING.md", {"file_hashes"}),
    ],
)
@pytest.mark.parametrize("is_deleted", [False, True])
def test_truncated_or_missing_file_fails_its_checks(release_copy, name, expected, is_deleted):
    path = release_copy.root / name
    path.write_bytes(path.read_bytes()[:50] or b"{")
    if is_deleted:
        path.unlink()
    assert release_copy.get_failed_checks() == expected


def test_no_row_check_passes_while_a_split_is_unreadable(release_copy):
    (release_copy.root / "data/test.parquet").write_bytes(b"")
    passed = verify(release_copy.root).having(Status.PASSED)
    assert not passed.keys() & {"overlap", "validity", "quotas", "selection", "boundary", "held_out", "ids"}


def test_missing_source_file_fails_raw_hashes(release_copy):
    (release_copy.root / "raw" / release_copy.find_row("train", "r0")["source_file"]).unlink()
    assert release_copy.get_failed_checks() == {"raw_hashes", "source_files"}


@pytest.mark.parametrize("name", ["data/extra.parquet", "raw/extra.csv"])
def test_extra_file_fails_unlisted_files(release_copy, name):
    (release_copy.root / name).touch()
    assert release_copy.get_failed_checks() == {"unlisted_files"}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_listed_path_outside_the_release_fails_paths(release_copy, is_absolute):
    external_path = release_copy.root.parent / "outside.txt"
    external_path.touch()
    release_copy.edit_metadata(
        "manifest",
        lambda manifest: manifest["files"].update({str(external_path) if is_absolute else "../outside.txt": {}}),
    )
    release_copy.update_file_hashes()
    assert release_copy.get_failed_checks() == {"paths", "file_hashes"}


def test_symlink_out_of_the_release_fails_paths(release_copy):
    external_path = shutil.move(release_copy.root / "docs", release_copy.root.parent / "docs")
    (release_copy.root / "docs").symlink_to(external_path)
    assert release_copy.get_failed_checks() == {"paths", "file_hashes"}
