import pyarrow as pa

from sdlm.harness.datasets import dataset
from sdlm.sudoku.overlap import compute_class_ids
from sdlm.sudoku.text import parse_grids
from tests.releases import read_release_rows


def test_shared_solution_is_classified_once(small_release, monkeypatch):
    first, second = (row["solution"] for row in read_release_rows(small_release, "test")[:2])
    solutions = pa.chunked_array([[first, second], [second, first, first]])
    batch_sizes = []
    monkeypatch.setattr(
        dataset, "compute_class_ids", lambda grids: batch_sizes.append(len(grids)) or compute_class_ids(grids)
    )
    class_ids = dataset.compute_row_class_ids(pa.table({"solution": solutions}), "puzzle")
    assert (class_ids == compute_class_ids(parse_grids(solutions)[0])).all()
    assert batch_sizes == [2]
