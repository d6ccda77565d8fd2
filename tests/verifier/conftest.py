import csv
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sdlm.verifier import Status, verify
from sdlm.verifier.grids import parse_grids
from sdlm.verifier.rating import rate_puzzles


def hash_text(text):
    return hashlib.sha256(text.encode()).hexdigest()


def parse_texts(texts):
    return parse_grids(pa.chunked_array([list(texts)], pa.string()), empty_characters="0.")


class ReleaseCopy:
    """A modifiable copy of a release. `recompute_and_save` makes its ids and hashes consistent with modified rows."""

    def __init__(self, root):
        self.root = root
        self.splits = {path.stem: pq.read_table(path).to_pylist() for path in sorted(root.glob("data/*.parquet"))}
        self.schema = pq.read_schema(root / "data/train.parquet")

    def find_row(self, split, bucket):
        return next(row for row in self.splits[split] if row["difficulty_bucket"] == bucket)

    def edit_metadata(self, name, mutate):
        """Apply `mutate` to the document in metadata/`name`.json."""
        path = self.root / "metadata" / f"{name}.json"
        document = json.loads(path.read_text())
        mutate(document)
        path.write_text(json.dumps(document))

    def read_source(self, file):
        with (self.root / "raw" / file).open(newline="") as stream:
            return list(csv.reader(stream))

    def replace_puzzle(self, row, puzzle, solution):
        """Set `puzzle` and `solution` in `row` and in its source row."""
        records = self.read_source(row["source_file"])
        record = records[row["source_row_index"] + 1]
        record[record.index(row["puzzle"])], record[record.index(row["solution"])] = puzzle, solution
        with (self.root / "raw" / row["source_file"]).open("w", newline="") as stream:
            csv.writer(stream).writerows(records)
        row.update(puzzle=puzzle, solution=solution)

    def recompute_and_save(self):
        """Recompute every id, count and hash that derives from the rows, and write the splits."""
        for split, rows in self.splits.items():
            for row, rating in zip(rows, rate_puzzles(parse_texts(row["puzzle"] for row in rows)), strict=True):
                puzzle, solution = row["puzzle"], row["solution"]
                row.update(
                    example_id=hash_text(f"{row['source_file']}:{row['source_row_index']}"),
                    puzzle_id=hash_text(puzzle),
                    digit_normalized_id=hash_text(
                        (puzzle + solution).translate(str.maketrans(solution[:9], "123456789"))
                    ),
                    clues=81 - puzzle.count("0"),
                    release_split=split,
                    rating=int(rating),
                )
            rows.sort(key=lambda row: row["puzzle_id"])
        self.save_splits()

    def save_splits(self):
        """Write the rows unchanged, with correct content and file hashes."""
        entries = {}
        for split, rows in self.splits.items():
            pq.write_table(pa.Table.from_pylist(rows, self.schema), self.root / f"data/{split}.parquet")
            content = hash_text("".join(f"{row['puzzle']},{row['solution']}\n" for row in rows))
            entries[split] = {"path": f"data/{split}.parquet", "rows": len(rows), "content_sha256": content}
        self.edit_metadata("manifest", lambda manifest: manifest.update(splits=entries))
        self.update_file_hashes()

    def update_file_hashes(self):
        def update_entries(manifest):
            for name in manifest["files"]:
                data = (self.root / name).read_bytes()
                manifest["files"][name] = {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}

        self.edit_metadata("manifest", update_entries)

    def get_failed_checks(self):
        return set(verify(self.root).having(Status.FAILED))


@pytest.fixture
def release_copy(small_release, tmp_path):
    return ReleaseCopy(shutil.copytree(small_release, tmp_path / "release"))


@pytest.fixture(scope="session")
def to_grids():
    return parse_texts


@pytest.fixture(scope="session")
def vectors():
    with (Path(__file__).parents[1] / "vectors/ratings.csv").open() as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def apply_symmetry():
    """A function that applies the same random symmetry to all of its 81-digit `texts`."""
    rng = np.random.default_rng(0)

    def sample_line_order():
        return np.concatenate([3 * band + rng.permutation(3) for band in rng.permutation(3)])

    def transform_texts(*texts, transposed=True):
        cells = np.arange(81).reshape(9, 9)[sample_line_order()][:, sample_line_order()]
        digit_map = str.maketrans("123456789", "".join(rng.permutation(list("123456789"))))
        order = (cells.T if transposed else cells).ravel()
        return ["".join(text[cell] for cell in order).translate(digit_map) for text in texts]

    return transform_texts
