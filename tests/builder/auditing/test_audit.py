import json
from dataclasses import astuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sdlm import streams
from sdlm.builder import audit
from sdlm.errors import InputError
from sdlm.puzzles import read_rows
from sdlm.release import MANIFEST, SPLITS, get_split_path
from sdlm.sudoku import canonical, solve, transform_grids
from sdlm.sudoku.overlap import LEVELS
from sdlm.sudoku.rng import create_keys
from sdlm.sudoku.text import format_grids, parse_grids
from tests.releases import read_directory_files, write_csv


@pytest.fixture(scope="module")
def puzzles(small_release):
    return parse_grids(pq.read_table(small_release / "data/test_ood_confirm.parquet")["puzzle"])[0][:60]


def apply_random_symmetry(grids):
    return transform_grids(grids, create_keys("transform", range(len(grids))))


def create_copies_by_level(grids):
    """Return copies of `grids`: identical, with digits renamed, transformed, and transformed with one more clue."""
    with_extra_clue, rows, first_empty = grids.copy(), np.arange(len(grids)), (grids == 0).argmax(axis=1)
    with_extra_clue[rows, first_empty] = solve(grids)[rows, first_empty]
    return [grids, (10 - grids) % 10, apply_random_symmetry(grids), apply_random_symmetry(with_extra_clue)]


def write_grids(path, grids):
    path.write_text("\n".join(format_grids(np.vstack(grids)).to_pylist()))
    return path


def compute_reference_keys(grids):
    """Return each row's comparison key at each overlap level."""
    solutions = solve(grids)
    renamed = [tuple([0, *s[:9]].index(digit) for digit in (*p, *s)) for p, s in zip(grids, solutions, strict=True)]
    classes = (map(bytes, canonical(column)) for column in (grids, solutions))
    return list(zip(map(bytes, grids), renamed, *classes, strict=True))


def compute_reference_counts(keys, get_other_keys):
    return {
        level: sum(
            any(key[index] == other_key[index] for other_key in get_other_keys(row)) for row, key in enumerate(keys)
        )
        for index, level in enumerate(LEVELS)
    }


@pytest.mark.parametrize("seed", range(3))
def test_counts_and_examples_match_the_reference_implementation(puzzles, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 2000)
    pool, rng = np.vstack(create_copies_by_level(puzzles)), np.random.default_rng(seed)
    a, b = rng.choice(pool, 90), rng.choice(pool, 110)
    report = audit(write_grids(tmp_path / "a.txt", [a]), write_grids(tmp_path / "b.txt", [b]))
    a_keys, b_keys = compute_reference_keys(a), compute_reference_keys(b)
    assert report.pairs[0].counts == compute_reference_counts(b_keys, lambda _: a_keys)
    assert report.inputs[0].repeats.counts == compute_reference_counts(a_keys, lambda row: a_keys[:row])
    assert {example.level for example in report.pairs[0].examples} == set(LEVELS)
    for level, a_row, b_row in map(astuple, report.pairs[0].examples):
        assert a_keys[a_row][LEVELS.index(level)] == b_keys[b_row][LEVELS.index(level)]


def test_output_omits_overlapping_rows_and_keeps_columns(sdlm, puzzles, tmp_path):
    leaks = [copies[level : level + 1] for level, copies in enumerate(create_copies_by_level(puzzles))]
    texts = format_grids(np.vstack([*leaks, puzzles[10:]])).to_pylist()
    lines = ["Id,Question,note", *(f"{n:03},{text.replace('0', '.')},1.50" for n, text in enumerate(texts))]
    (tmp_path / "train.csv").write_text("\n".join(lines))
    write_grids(tmp_path / "test.txt", [puzzles[:10]])

    report = json.loads(sdlm("audit", "train.csv", "test.txt", "--output", "clean.csv", "--json", status=1).stdout)
    assert [report["pairs"][0][key] for key in ("a", "b", *LEVELS)] == ["train.csv", "test.txt", 1, 2, 3, 4]
    assert (tmp_path / "clean.csv").read_text().splitlines() == [lines[0], *lines[5:]]
    assert sdlm("audit", "clean.csv", "test.txt").stdout.endswith("OK: no invalid puzzle, duplicate or overlap.\n")


def test_invalid_rows_are_counted_and_still_compared(puzzles, tmp_path):
    first, second = format_grids(puzzles[:2]).to_pylist()
    lines = ["puzzle,rating", f"{first},hard", f"{second},1", "short,1", second, f"{'11':.<81},", f"{'.' * 81},"]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    report = audit(tmp_path / "a.csv", write_grids(tmp_path / "b.txt", [puzzles[:1]]), output=tmp_path / "clean.csv")
    flaws = {name: flaw.examples for name, flaw in report.inputs[0].flaws.items()}
    assert flaws == {
        "rating_format": [0],
        "puzzle_format": [2],
        "field_count": [3],
        "no_solution": [4],
        "several_solutions": [5],
    }
    assert astuple(report.output)[1:] == (3, 1, 2)


def test_ambiguous_puzzles_overlap_by_canonical_form_and_claimed_solution(puzzles, tmp_path):
    ambiguous_puzzles = puzzles[:8] * (np.arange(81) >= 27).astype(np.uint8)
    pq.write_table(
        pa.table({"puzzle": format_grids(ambiguous_puzzles), "solution": format_grids(solve(puzzles[:8]))}),
        tmp_path / "a.parquet",
    )
    report = audit(
        tmp_path / "a.parquet",
        write_grids(
            tmp_path / "b.txt", [ambiguous_puzzles[:1], apply_random_symmetry(ambiguous_puzzles[:3]), puzzles[:2]]
        ),
    )
    assert list(report.pairs[0].counts.values()) == [1, 1, 4, 6]


@pytest.mark.parametrize("name", ["clean.jsonl", "clean.parquet", "clean.csv.gz"])
def test_output_keeps_keys_that_first_appear_in_a_later_block(puzzles, tmp_path, monkeypatch, name):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 500)
    records = [{"puzzle": text} for text in format_grids(puzzles).to_pylist()]
    records[-1]["note"] = 'a, "b"'
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    audit(tmp_path / "a.jsonl", write_grids(tmp_path / "b.txt", [puzzles[:1]]), output=tmp_path / name)
    output_rows = [row for rows in read_rows(tmp_path / name) for row in rows.table.to_pylist()]
    assert (len(output_rows), output_rows[-1]) == (len(records) - 1, records[-1])


def test_output_preserves_text_lines(puzzles, tmp_path):
    lines = [f"id{n} {text}  7.2" for n, text in enumerate(format_grids(puzzles).to_pylist())]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    audit(tmp_path / "a.txt", write_grids(tmp_path / "b.txt", [puzzles[:1]]), output=tmp_path / "clean.txt")
    assert (tmp_path / "clean.txt").read_text().splitlines() == lines[1:]


def test_release_expands_to_its_splits(small_release):
    report = audit(small_release)
    assert (report.ok, [summary.rows for summary in report.inputs], len(report.pairs)) == (
        True,
        [1536, 192, 400, 400],
        6,
    )


def test_hub_dataset_expands_to_its_puzzle_files(sdlm, hub, puzzles, tmp_path):
    content = write_grids(tmp_path / "local.txt", [puzzles]).read_bytes()
    hub.repositories["lab/set"] = {"test.csv": content, "README.md": b"", "weights.bin": b"large"}
    (pair,) = json.loads(sdlm("audit", "local.txt", "lab/set", "--json", env=hub.env, status=1).stdout)["pairs"]
    assert (pair["b"], pair["exact"], hub.downloads) == ("lab/set/test.csv", 60, ["test.csv"])


def test_output_path_is_validated_before_inputs_are_read(small_release, tmp_path):
    a, b = tmp_path / "a.csv", tmp_path / "b.csv"
    for path in (a, b):
        path.touch()
    for inputs, cause in [((a, b), "also an input"), ((a,), "one more"), ((small_release, a), "not a file")]:
        with pytest.raises(InputError, match=cause):
            audit(*inputs, output=b, overwrite=True)


def test_real_datasets_have_their_known_overlap(real_data):
    names = ["17_clue.txt", "forum_hardest_11plus.txt", "original_test_1k.csv", "extreme_test_20k.csv"]
    report = audit(*(real_data / "sudoku" / name for name in names))
    assert [pair.counts["symmetry"] for pair in report.pairs if pair.b.endswith(names[-1])] == [216, 242, 1]
    assert astuple(report.pairs[-1].examples[0]) == ("symmetry", 188, 13324)
    assert report.inputs[-1].repeats.counts["solution_grid"] == 20000 - 16210
    top, multiple = audit(*(real_data / "sudoku" / name for name in ("top1465.txt", "multi_solution.txt"))).inputs
    assert (top.repeats.counts["symmetry"], multiple.flaws["several_solutions"].rows) == (1, 10000)


@pytest.mark.parametrize(
    "names",
    [
        ["data/train.parquet", "data/test_hard.parquet"],
        ["data/train.parquet", "held_out/test.parquet"],
        [*map(get_split_path, SPLITS), "data/test_hard.parquet"],
    ],
)
def test_files_beside_standard_split_names_are_audited(sdlm, hub, puzzles, tmp_path, names):
    for index, name in enumerate(names):
        (tmp_path / "dataset" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"puzzle": format_grids(puzzles[index : index + 1])}), tmp_path / "dataset" / name)
    hub.repositories["lab/set"] = read_directory_files(tmp_path / "dataset")
    write_grids(tmp_path / "local.txt", [puzzles[len(names) - 1 : len(names)]])
    for dataset in ("dataset", "lab/set"):
        report = json.loads(sdlm("audit", "local.txt", dataset, "--json", env=hub.env, status=1).stdout)
        assert [pair["b"] for pair in report["pairs"] if pair["exact"]] == [f"{dataset}/{names[-1]}"]


def test_source_files_of_a_hub_release_are_not_downloaded(sdlm, hub, small_release):
    hub.repositories["lab/splits"] = read_directory_files(small_release)
    sdlm("audit", "lab/splits", env=hub.env)
    assert set(hub.downloads) == {MANIFEST, *map(get_split_path, SPLITS)}


def test_invalid_rating_does_not_hide_the_solution_of_an_ambiguous_puzzle(puzzles, tmp_path):
    solutions = format_grids(solve(puzzles[:2])).to_pylist()
    rows = [{"puzzle": "0" * 27 + solution[27:], "solution": solution, "rating": "easy"} for solution in solutions]
    write_csv(tmp_path / "a.csv", rows)
    report = audit(tmp_path / "a.csv", write_grids(tmp_path / "b.txt", [puzzles[:1]]), output=tmp_path / "clean.csv")
    assert (report.output.rows, report.output.overlapping) == (1, 1)
    assert solutions[0] not in (tmp_path / "clean.csv").read_text()
