"""Buckets against the verifier's own ratings, in both format versions and in foreign releases."""

import json
import shutil

import pytest

from sdlm.builder import build
from sdlm.verifier import Status, verify
from sdlm.verifier.directory import locate_release
from sdlm.verifier.rating import rate_puzzles
from sdlm.verifier.release import UPSTREAM_ROW_COUNTS, Release


def get_failures(root):
    return verify(root).having(Status.FAILED)


def convert_release(release_copy, kind):
    """Save `release_copy` without raw/ as `kind`: "version 2", "upstream", "version 1" or "foreign"."""
    release_copy.recompute_and_save()
    shutil.rmtree(release_copy.root / "raw")
    if kind == "foreign":
        shutil.rmtree(release_copy.root / "metadata")
    elif kind == "version 1":
        release_copy.edit_metadata("manifest", lambda manifest: manifest.update(format_version=1))
    elif kind == "upstream":

        def claim_upstream(manifest):
            manifest["source"]["files"] = [{"path": path, "rows": rows} for path, rows in UPSTREAM_ROW_COUNTS.items()]
            manifest["files"] = {name: entry for name, entry in manifest["files"].items() if name[:4] != "raw/"}
            manifest["files"] |= {f"raw/{path}": {"bytes": 0, "sha256": ""} for path in UPSTREAM_ROW_COUNTS}

        release_copy.edit_metadata("manifest", claim_upstream)


@pytest.mark.parametrize(
    ("kind", "split", "subrange", "rating_range", "row_count", "is_accepted"),
    [
        ("version 2", "train", "r2", range(5, 999), 1, False),
        ("version 2", "validation", "r0", range(1, 5), 1, False),
        ("version 2", "test", "r2", range(5, 999), 1, True),
        ("version 2", "test", "r2", range(5, 999), 2, False),
        ("version 2", "test_ood_confirm", "r5_7", range(5), 2, True),
        ("version 2", "test_ood_confirm", "r5_7", range(5), 3, False),
        ("upstream", "train", "r2", range(5, 999), 6, True),
        ("upstream", "train", "r2", range(5, 999), 7, False),
        *(
            (kind, *case)
            for kind in ("version 1", "foreign")
            for case in [
                ("train", "original", range(5, 20), 1, False),
                ("validation", "original", range(20, 999), 1, False),
                ("train", "original", range(1, 5), 10, True),
                ("test", "original", range(5, 999), 10, True),
                ("train", "r0", range(5, 999), 1, False),
                ("train", "r2", range(5, 999), 6, True),
                ("train", "r2", range(5, 999), 7, False),
                ("test_ood_confirm", "r5_7", range(5), 6, False),
            ]
        ),
    ],
    ids=str,
)
def test_replaced_puzzles_fail_beyond_the_allowance(
    release_copy, vectors, kind, split, subrange, rating_range, row_count, is_accepted
):
    rows = [row for row in release_copy.splits[split] if row["difficulty_subbucket"] == subrange][:row_count]
    replacements = [vector for vector in vectors if int(vector["rating"]) in rating_range][:row_count]
    assert len(rows) == row_count
    for row, vector in zip(rows, replacements, strict=True):
        row.update(puzzle=vector["puzzle"], solution=vector["solution"])
    convert_release(release_copy, kind)
    failures = get_failures(release_copy.root)
    assert set(failures) == (set() if is_accepted else {"difficulty"})
    assert is_accepted or [fault.count for fault in failures["difficulty"].faults] == [row_count]


@pytest.mark.parametrize(
    ("is_rating_true", "expected"), [(True, {"buckets", "quotas", "held_out"}), (False, {"rating", "difficulty"})]
)
def test_unrated_hard_puzzle_fails_in_version_2(release_copy, vectors, is_rating_true, expected):
    vector = next(vector for vector in vectors if 5 <= int(vector["rating"]) < 20)
    row = release_copy.find_row("train", "original")
    row.update(puzzle=vector["puzzle"], solution=vector["solution"])
    release_copy.recompute_and_save()
    if not is_rating_true:
        row["rating"] = 0
        release_copy.save_splits()
    shutil.rmtree(release_copy.root / "raw")
    assert set(get_failures(release_copy.root)) == expected


@pytest.fixture(scope="module")
def misrated_release(small_source, vectors, tmp_path_factory):
    """A release whose sources have unrated rows of every difficulty, and false ratings on both sides."""
    source = shutil.copytree(small_source, tmp_path_factory.mktemp("misrated") / "source")
    lines = ["puzzle,solution,rating,split"]
    for index, vector in enumerate(vectors):
        rating, side = ["", "", 0, 2, 6][index % 5], ["train", "test"][index % 2]
        lines.append(f"{vector['puzzle']},{vector['solution']},{rating},{side}")
    (source / "misrated.csv").write_text("\n".join(lines))
    return build(source_dir=source, output_dir=source.with_name("release"), protocol="small").path


def test_version_2_selection_is_replayed(misrated_release):
    exclusions = json.loads((misrated_release / "metadata/audit.json").read_text())["exclusions"]
    assert exclusions.keys() >= {"rating_mismatch", "no_bucket"}
    assert get_failures(misrated_release) == {}


def test_version_1_selection_ignores_computed_ratings(misrated_release, tmp_path):
    root = shutil.copytree(misrated_release, tmp_path / "release")
    manifest_path = root / "metadata/manifest.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"format_version": 1}))
    release = Release(locate_release(root))
    max_ratings = {
        filled.group.bucket: rate_puzzles(release.pool.puzzles[filled.rows]).max()
        for filled in release.selection.groups
        if filled.group.split == "train"
    }
    assert min(max_ratings.values()) >= 5
    assert release.selection.skipped_rows == set()
    assert get_failures(root).keys() >= {"buckets", "selection", "excluded_rows", "audit_counts"}


def test_unrated_foreign_row_may_be_in_the_bucket_of_its_computed_rating(misrated_release, tmp_path):
    shutil.copytree(misrated_release / "data", tmp_path / "data")
    assert {"buckets", "difficulty"} <= verify(tmp_path).having(Status.PASSED).keys()
