"""The same puzzles give the same results in every container and grid representation, through every command."""

import csv
import gzip
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sdlm import streams
from sdlm.builder import audit, build, label
from sdlm.errors import InputError
from sdlm.harness import evaluate, score
from sdlm.harness.datasets.loading import load_dataset
from sdlm.puzzles import read_rows
from sdlm.read_options import ReadOptions
from sdlm.release import hash_file
from sdlm.sudoku import solve
from sdlm.sudoku.text import format_grids, parse_grids
from sdlm.verifier import verify
from tests.releases import read_directory_files

with (Path(__file__).parents[1] / "vectors/ratings.csv").open() as vectors:
    PUZZLES = parse_grids(pa.array([row["puzzle"] for row in csv.DictReader(vectors)][:12]))[0]
SOLUTIONS = solve(PUZZLES)
PROTOCOL = """
version = "1.0.0"
buckets = { original = [], r0 = [0, 1], r1_4 = [1, 5] }
splits = { train = { r1_4 = 50 }, test = { r1_4 = 20 } }
"""


def to_texts(grids):
    return format_grids(grids).to_pylist()


REPRESENTATIONS = {
    "characters": lambda grids: np.array(to_texts(grids)),
    "separated": lambda grids: np.array([", ".join(text) for text in to_texts(grids)]),
    "printed": lambda grids: np.array([str(grid.reshape(9, 9) * 1.0) for grid in grids]),
    "flat": lambda grids: grids,
    "nested": lambda grids: grids.reshape(-1, 9, 9).astype(">i8"),
    "floats": lambda grids: grids.astype(np.float32),
    "digit strings": lambda grids: np.where(grids, grids.astype(str), "").reshape(-1, 9, 9),
    "row strings": lambda grids: np.array(to_texts(grids)).view("U9").reshape(-1, 9),
    "one-hot": lambda grids: np.eye(10, dtype=np.float32)[grids.reshape(-1, 9, 9)][..., 1:],
    "one-hot with an empty class": lambda grids: np.eye(10, dtype=bool)[grids],
}


def to_table(columns):
    return pa.table({name: array.tolist() for name, array in columns.items()})


def write_json_lines(path, columns):
    path.write_text("\n".join(map(json.dumps, to_table(columns).to_pylist())))


def write_arrow(path, columns):
    table = to_table(columns)
    with (pa.ipc.new_stream if path.suffix == ".arrow" else pa.ipc.new_file)(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=5)


def write_shards(path, columns):
    (path / "data").mkdir(parents=True)
    for index in range(2):
        shard = to_table({name: np.array_split(array, 2)[index] for name, array in columns.items()})
        pq.write_table(shard, path / f"data/{path.name}-0000{index}-of-00002.parquet")


def write_hrm(path, columns):
    path.mkdir(parents=True)
    np.save(path / "all__inputs.npy", columns["puzzle"] + 1)
    np.save(path / "all__labels.npy", columns["solution"] + 1)
    np.save(path / "all__group_indices.npy", np.arange(len(columns["puzzle"]) + 1))
    (path / "dataset.json").write_text('{"seq_len": 81}')


CONTAINERS = {
    "a.json": lambda path, columns: path.write_text(json.dumps(to_table(columns).to_pylist(), indent=1)),
    "a.json.gz": lambda path, columns: path.write_bytes(gzip.compress(json.dumps(columns["puzzle"].tolist()).encode())),
    "a.ndjson": write_json_lines,
    "a.parquet": lambda path, columns: pq.write_table(to_table(columns), path),
    "a.arrow": write_arrow,
    "a.feather": write_arrow,
    "a.npy": lambda path, columns: np.save(path, columns["puzzle"]),
    "a.npz": lambda path, columns: np.savez_compressed(path, **columns),
    "shards": write_shards,
}
UNNAMED_CONTAINERS = ("a.json.gz", "a.npy")


def assert_rows_equal(path, has_solutions=True, **options):
    blocks = list(read_rows(path, options=ReadOptions(**options)))
    assert [rows.start for rows in blocks] == np.cumsum([0, *map(len, blocks)])[:-1].tolist()
    assert not any(rows.problems.any() for rows in blocks)
    np.testing.assert_array_equal(np.vstack([rows.puzzles for rows in blocks]), PUZZLES)
    np.testing.assert_array_equal(np.vstack([rows.solutions for rows in blocks]), SOLUTIONS * has_solutions)


@pytest.mark.parametrize("representation", REPRESENTATIONS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_representation_in_every_container(tmp_path, container, representation):
    convert = REPRESENTATIONS[representation]
    CONTAINERS[container](tmp_path / container, {"puzzle": convert(PUZZLES), "solution": convert(SOLUTIONS)})
    assert_rows_equal(tmp_path / container, container not in UNNAMED_CONTAINERS)


@pytest.mark.parametrize("container", [*CONTAINERS, "hrm"])
def test_every_command_gives_the_result_of_a_text_file(tmp_path, container):
    path, text_path = tmp_path / container, tmp_path / "b.txt"
    CONTAINERS.get(container, write_hrm)(path, {"puzzle": PUZZLES, "solution": SOLUTIONS})
    text_path.write_text("\n".join(to_texts(PUZZLES)))
    assert label(path) == label(text_path)
    assert [pair.counts["exact"] for pair in audit(path, text_path).pairs] == [len(PUZZLES)]
    assert load_dataset(path, None).content_hash == load_dataset(text_path, None).content_hash
    if container in CONTAINERS and container not in UNNAMED_CONTAINERS:
        CONTAINERS[container](tmp_path / f"p{container}", {"puzzle": PUZZLES, "prediction": SOLUTIONS})
        assert score(tmp_path / f"p{container}", data=path, runs_dir=tmp_path / "runs").scores["overall"]["solved"] == 1


def test_a_dataset_saved_to_disk_has_splits(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(dict.fromkeys(("puzzle", "solution"), datasets.Array2D((9, 9), "int8")))
    columns = {"puzzle": PUZZLES.reshape(-1, 9, 9), "solution": SOLUTIONS.reshape(-1, 9, 9)}
    dataset = datasets.Dataset.from_dict(columns, features)
    splits = datasets.DatasetDict(train=dataset.select(range(3)), test=dataset)
    splits.save_to_disk(tmp_path / "saved", num_shards={"train": 1, "test": 3})
    assert_rows_equal(tmp_path / "saved/test")
    assert [summary.rows for summary in audit(tmp_path / "saved").inputs] == [12, 3]
    assert len(load_dataset(tmp_path / "saved", "train").table) == 3
    for split in (None, "validation"):
        with pytest.raises(InputError, match="--split train or test"):
            load_dataset(tmp_path / "saved", split)


def test_a_hub_dataset_of_shards_is_evaluated(sdlm, hub, tmp_path):
    write_shards(tmp_path / "test", {"grid": PUZZLES})
    hub.repositories["lab/set"] = read_directory_files(tmp_path / "test")
    arguments = ["--data", "lab/set", "--split", "test", "--puzzle-column", "grid", "--policy", "random", "--json"]
    assert json.loads(sdlm("eval", *arguments, env=hub.env).stdout)["runs"][0]["overall"]["n"] == len(PUZZLES)


class CreatesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_tensors_are_read_and_no_pickle_is_executed(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save({"x": torch.tensor(PUZZLES), "y": torch.tensor(SOLUTIONS).bfloat16()}, tmp_path / "a.pt")
    assert_rows_equal(tmp_path / "a.pt", puzzle_column="x", solution_column="y")
    payload = CreatesFile(tmp_path / "executed")
    torch.save(payload, tmp_path / "b.pt")
    np.save(tmp_path / "b.npy", np.array([payload]))
    np.savez(tmp_path / "b.npz", puzzle=np.array([payload]))
    (tmp_path / "b.pkl").write_bytes(pickle.dumps(payload))
    for path in tmp_path.glob("b.*"):
        with pytest.raises(InputError, match=f"{path.name}.*(pickle|Python objects)"):
            label(path)
    assert not payload.path.exists()


def test_a_tensor_file_is_rejected_by_name_without_torch(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "a.pt").write_bytes(b"PK\3\4")
    with pytest.raises(InputError, match=r"a\.pt.*needs torch"):
        audit(tmp_path)


def test_a_second_set_of_grids_in_an_archive_is_never_skipped(tmp_path):
    np.savez(tmp_path / "a.npz", puzzle=PUZZLES[:3], test_x=PUZZLES)
    with pytest.raises(InputError, match="puzzle and test_x hold different numbers of grids"):
        audit(tmp_path / "a.npz")
    assert_rows_equal(tmp_path / "a.npz", has_solutions=False, puzzle_column="test_x")


@pytest.mark.parametrize("representation", ["characters", "nested"])
def test_json_lines_of_bare_grids(tmp_path, representation):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, REPRESENTATIONS[representation](PUZZLES).tolist())))
    assert_rows_equal(tmp_path / "a.jsonl", has_solutions=False)
    assert not any(rows.is_plain for rows in read_rows(tmp_path / "a.jsonl"))


def test_one_hot_arrays_with_the_digit_axis_first(tmp_path):
    np.save(tmp_path / "a.npy", np.moveaxis(np.eye(10)[PUZZLES.reshape(-1, 9, 9)], 3, 1))
    assert_rows_equal(tmp_path / "a.npy", has_solutions=False)
    np.save(tmp_path / "b.npy", np.load(tmp_path / "a.npy")[:, 1:])
    with pytest.raises(InputError, match="digit as their first axis"):
        label(tmp_path / "b.npy")


@pytest.mark.parametrize("cells", [[0.5] * 81, [256] * 81, [65537] * 81, [0] * 80, [[0] * 8, [0] * 73], []])
def test_numbers_that_are_not_a_grid_make_an_invalid_row(tmp_path, cells):
    (tmp_path / "a.jsonl").write_text(json.dumps({"puzzle": cells}))
    assert list(audit(tmp_path / "a.jsonl").inputs[0].flaws) == ["puzzle_format"]


@pytest.mark.parametrize(("puzzle_offset", "first_digit"), [(1, 2), (-1, 0), (0, 0), (0, 2)])
def test_first_digit(tmp_path, puzzle_offset, first_digit):
    np.savez(tmp_path / "a.npz", puzzle=PUZZLES.astype(int) + puzzle_offset, solution=SOLUTIONS - 1 + first_digit)
    with pytest.raises(InputError, match=f"Pass --first-digit {first_digit}"):
        label(tmp_path / "a.npz")
    assert_rows_equal(tmp_path / "a.npz", first_digit=first_digit)


def test_a_named_column_is_required_of_a_single_file_only(tmp_path, capsys):
    write_json_lines(tmp_path / "a.jsonl", {"grid": PUZZLES, "question": np.arange(12)})
    (tmp_path / "b.csv").write_text("\n".join(["puzzle", *to_texts(PUZZLES)]))
    (tmp_path / "c.txt").write_text("\n".join(to_texts(PUZZLES)))
    assert [pair.counts["exact"] for pair in audit(tmp_path, puzzle_column="grid").pairs] == [12] * 3
    assert "b.csv has no column 'grid'" in capsys.readouterr().err
    for name in ("b.csv", "c.txt"):
        with pytest.raises(InputError, match="'grid'"):
            label(tmp_path / name, puzzle_column="grid")


ALTERNATING_WRITERS = {
    "lines": lambda path, grids: path.write_text("\n".join(to_texts(grids))),
    "nine lines": lambda path, grids: np.savetxt(path, grids.reshape(-1, 9), "%d"),
    "savetxt": np.savetxt,
    "lists": lambda path, grids: path.write_text("\n".join(map(json.dumps, grids.tolist()))),
}


@pytest.mark.parametrize("block_bytes", [82, 500, 1 << 20])
@pytest.mark.parametrize("layout", ALTERNATING_WRITERS)
def test_a_full_grid_after_its_puzzle_is_its_solution(tmp_path, monkeypatch, layout, block_bytes):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block_bytes)
    ALTERNATING_WRITERS[layout](tmp_path / "a.txt", np.stack([PUZZLES, SOLUTIONS], 1).reshape(-1, 81))
    assert_rows_equal(tmp_path / "a.txt")
    (tmp_path / "other.txt").write_text("." * 81)
    audit(tmp_path / "a.txt", tmp_path / "other.txt", output=tmp_path / "copy.txt")
    assert_rows_equal(tmp_path / "copy.txt")


def test_a_full_grid_is_never_scored(tmp_path):
    np.save(tmp_path / "a.npy", np.vstack([SOLUTIONS[:5], PUZZLES]))
    (run,) = evaluate(data=tmp_path / "a.npy", policy="random", runs_dir=tmp_path / "runs")
    assert (run.scores["overall"]["n"], run.record.exclusions) == (len(PUZZLES), {"full_grid": 5})


@pytest.mark.parametrize("name", ["train.pkl", "train.h5", "train.zip", "train", "train.csv.bak", "train.bin"])
def test_a_file_that_could_hold_puzzles_is_never_skipped(tmp_path, name):
    (tmp_path / "test.txt").write_text(to_texts(PUZZLES)[0])
    for harmless_name in ("config.json", "Makefile", "README.txt", "load.py"):
        (tmp_path / harmless_name).write_text('{"seed": 1}')
    assert audit(tmp_path).ok
    (tmp_path / name).write_bytes(to_texts(PUZZLES)[0].encode() if name.endswith(("train", "bak")) else PUZZLES.data)
    for run_command in (audit, label, lambda path: build(source_dir=path), lambda path: load_dataset(path, "test")):
        with pytest.raises(InputError, match=f"could hold puzzles.*: {name}\\."):
            run_command(tmp_path)


def test_a_file_that_could_hold_a_formula_is_never_skipped(tmp_path):
    for name in ("a.cnf", "b.txt"):
        (tmp_path / name).write_text("p cnf 1 1\n1 0\n")
    with pytest.raises(InputError, match=r"DIMACS file: b\.txt"):
        load_dataset(tmp_path, None)


@pytest.mark.parametrize("layout", ["hrm", "lists", "alternating"])
def test_a_release_from_a_converted_source_verifies_and_rebuilds(small_source, tmp_path, layout):
    source = tmp_path / "source"
    source.mkdir()
    for side in ("train", "test"):
        (rows,) = read_rows(small_source / f"{side}.csv")
        ratings = np.array([None if np.isnan(rating) else rating for rating in rows.ratings])
        puzzles, solutions = rows.puzzles.copy(), rows.solutions.copy()
        if layout == "hrm":
            puzzles[0, 0], solutions[1, 0], solutions[2] = 50, 0, solutions[3]  # three kinds of invalid row
            write_hrm(source / side, {"puzzle": puzzles, "solution": solutions})
        elif layout == "lists":
            write_json_lines(source / f"{side}.jsonl", {"puzzle": puzzles, "solution": solutions, "rating": ratings})
        else:
            ALTERNATING_WRITERS["lines"](source / f"{side}.txt", np.stack([puzzles, solutions], 1).reshape(-1, 81))
    protocol = tmp_path / "protocol.toml"
    protocol.write_text(PROTOCOL)
    release = build(source_dir=source, output_dir=tmp_path / "release", protocol=protocol)
    assert verify(release.path).ok
    for file in release.manifest["source"]["files"]:
        assert file["path"] == file["converted_from"][0]["path"] + ".parquet"
        assert [hash_file(source / original["path"]) for original in file["converted_from"]] == [
            original["sha256"] for original in file["converted_from"]
        ]
    rebuilt = build(source_dir=release.path / "raw", output_dir=tmp_path / "rebuilt", protocol=protocol)
    for directory in ("data", "raw"):
        assert read_directory_files(rebuilt.path / directory) == read_directory_files(release.path / directory)
