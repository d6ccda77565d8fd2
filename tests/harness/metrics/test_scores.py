import pyarrow as pa

from sdlm.harness import UNPARSABLE
from sdlm.harness.metrics.scores import compute_scores
from sdlm.harness.tasks.board import BoardTask
from sdlm.harness.tasks.cell import CellTask

SOLUTION = "123456789456789123789123456234567891567891234891234567345678912678912345912345678"
PUZZLE = "000" + SOLUTION[3:]


def score_columns(task, **columns):
    """Return the metrics of `task` for answer `columns` whose rows all belong to PUZZLE."""
    row_count = len(next(iter(columns.values())))
    labels = {"puzzle": PUZZLE, "solution": SOLUTION, "bucket": "b", "subrange": "b", "distribution": "in", "rating": 0}
    answers = pa.table({name: [value] * row_count for name, value in labels.items()} | columns)
    return compute_scores(task, [answers])["buckets"]["b"]


def test_board_is_solved_only_if_it_is_full_valid_and_keeps_the_clues():
    relabeled_solution = SOLUTION.translate(str.maketrans("89", "98"))
    metrics = score_columns(BoardTask(), board=[SOLUTION, PUZZLE, "213" + SOLUTION[3:], relabeled_solution])
    assert (metrics["n"], metrics["solved"], metrics["cell_accuracy"]) == (4, 1 / 4, (3 + 0 + 1 + 3) / 12)


def test_set_metrics_count_unparsable_cells():
    sets = pa.array([[0b1, 0b10, 0b100] + [0] * 78, [0b11, 0b1000, UNPARSABLE] + [0] * 78], pa.list_(pa.uint16(), 81))
    metrics = score_columns(CellTask("sets", 1, 1), sets=sets, unparsable=[0, 1], cells_asked=[3, 3])
    expected = {
        "parse_rate": 5 / 6,
        "exact_set": 3 / 6,
        "precision": 4 / 6,
        "recall": 4 / 6,
        "contains_solution": 4 / 6,
    }
    assert {name: metrics[name] for name in expected} == expected
    assert (metrics["all_exact"], metrics["unparsable"]) == (1 / 2, 1 / 6)


def test_search_gives_the_budget_curve_and_the_fill_score():
    metrics = score_columns(
        CellTask("search", 8, 1),
        sets=pa.array([[0] * 81] * 4, pa.list_(pa.uint16(), 81)),
        unparsable=[0] * 4,
        cells_asked=[3] * 4,
        board=[SOLUTION] * 3 + [PUZZLE],
        rounds=[1, 4, 7, 8],
        branches=[0, 1, 2, 3],
    )
    budget_curve = [metrics[name] for name in ("solved_in_1", "solved_in_2", "solved_in_4", "solved")]
    assert budget_curve == [0.25, 0.25, 0.5, 0.75]
    assert (metrics["fill_solved"], metrics["rounds"]) == (0.25, 5)
