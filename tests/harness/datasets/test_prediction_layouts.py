"""`score` on values in memory, and on several boards for each puzzle."""

import numpy as np
import pyarrow as pa
import pytest

from sdlm.errors import InputError
from sdlm.harness import score
from sdlm.harness.datasets.loading import load_dataset
from sdlm.sudoku.text import format_grids


@pytest.fixture(scope="module")
def grids(small_release):
    dataset = load_dataset(small_release, "validation")
    return dataset.parse_column("puzzle"), dataset.parse_column("solution")


@pytest.fixture
def score_value(small_release, tmp_path):
    return lambda value, **options: score(value, "validation", small_release, runs_dir=tmp_path / "runs", **options)


def format_texts(grids):
    return format_grids(grids).to_pylist()


def create_frame(puzzles, boards):
    columns = {"puzzle": format_texts(puzzles), "prediction": list(boards.reshape(-1, 9, 9)), "other": object()}
    return pytest.importorskip("pandas").DataFrame(columns)[::-1]


def create_tensor(boards):
    torch = pytest.importorskip("torch")
    return torch.tensor(boards, dtype=torch.bfloat16, requires_grad=True)


CONTAINERS = {
    "array": lambda puzzles, boards: boards.reshape(-1, 9, 9),
    "one-hot": lambda puzzles, boards: np.eye(10)[boards].swapaxes(1, 2),
    "tensor": lambda puzzles, boards: create_tensor(boards),
    "texts": lambda puzzles, boards: [f"It is {text}." for text in format_texts(boards)],
    "mapping": lambda puzzles, boards: {"puzzle": puzzles[::-1], "prediction": boards[::-1]},
    "records": lambda puzzles, boards: [{"puzzle": p, "board": b} for p, b in zip(puzzles, boards, strict=True)],
    "table": lambda puzzles, boards: pa.table({"puzzle": format_grids(puzzles), "prediction": format_grids(boards)}),
    "frame": create_frame,
    "series": lambda puzzles, boards: create_frame(puzzles, boards)["prediction"][::-1],
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_values_in_memory_are_scored(score_value, grids, name):
    puzzles, solutions = grids
    boards = np.where(np.arange(192)[:, None] % 4, solutions, puzzles)
    run = score_value(CONTAINERS[name](puzzles, boards))
    assert run.answers()["board"].to_pylist() == format_texts(boards)
    assert repr(run) == "Run('predictions', split='validation', n=192, solved=0.75)"


def test_bad_values_are_rejected(score_value, grids):
    puzzles, solutions = grids
    for value, message in [
        (solutions[:5], "order of the 192 rows"),
        ({"puzzle": puzzles, "prediction": solutions[:5]}, "puzzle has 192, prediction has 5"),
        ({"prediction": solutions}, "needs a column of puzzles"),
        ({"puzzle": puzzles, "prediction": [object()] * 192}, "no column named prediction"),
        ([object()] * 192, "no predictions"),
        (solutions - 1, "--first-digit 0"),
        (None, "not a NoneType"),
    ]:
        with pytest.raises(InputError, match=message):
            score_value(value)


def test_boards_in_another_order_get_a_notice(score_value, grids, capsys):
    score_value(grids[1])
    assert not capsys.readouterr().err
    score_value(grids[1][::-1])
    assert "contradict most clues" in capsys.readouterr().err


SAMPLE_LAYOUTS = {
    "array": lambda puzzles, boards: boards,
    "rows": lambda puzzles, boards: {"puzzle": np.tile(puzzles, (10, 1)), "board": np.vstack(boards.swapaxes(0, 1))},
    "replies": lambda puzzles, boards: {"puzzle": puzzles, "board": [[format_texts(row)] for row in boards]},
    "lists": lambda puzzles, boards: {"puzzle": puzzles, "board": boards.reshape(-1, 10, 9, 9).tolist()},
}


@pytest.mark.parametrize("name", SAMPLE_LAYOUTS)
def test_several_boards_give_mean_accuracy_pass_at_k_and_majority_vote(score_value, grids, name):
    puzzles, solutions = grids
    is_solved = np.random.default_rng(0).random((192, 10)) < 0.3
    boards = np.where(is_solved[..., None], solutions[:, None], puzzles[:, None])
    run = score_value(SAMPLE_LAYOUTS[name](puzzles, boards))
    counts, scores = is_solved.sum(axis=1), run.scores["overall"]
    assert (scores["n"], scores["solved"], scores["pass_at_10"]) == (192, is_solved.mean(), (counts > 0).mean())
    assert scores["majority_solved"] == pytest.approx(np.mean((counts > 5) + (counts == 5) / 2))
    assert run.rescore() == run.scores
    first_two = score_value(SAMPLE_LAYOUTS[name](puzzles, boards), samples=2).scores["overall"]
    assert first_two["pass_at_2"] == is_solved[:, :2].any(axis=1).mean()


def test_uneven_counts_need_samples_and_missing_boards_are_unsolved(score_value, grids, capsys):
    puzzles, solutions = grids
    columns = {"puzzle": np.vstack([puzzles, puzzles[:48]]), "prediction": np.vstack([solutions, puzzles[:48]])}
    with pytest.raises(InputError, match=r"from 1 to 2 boards.*--samples"):
        score_value(columns)
    assert score_value(columns, samples=1).scores["overall"]["solved"] == 1
    scores = score_value(columns, samples=2).scores["overall"]
    assert (scores["solved"], scores["missing"], scores["majority_solved"]) == (1 / 2, 3 / 8, 7 / 8)
    assert "144 missing" in capsys.readouterr().err


def test_array_file_with_a_sample_axis_is_read_even_with_a_one_hot_shape(score_value, grids, tmp_path):
    puzzles, solutions = grids
    for count in (2, 10):
        np.savez(tmp_path / f"{count}.npz", puzzle=puzzles, prediction=np.stack([solutions, puzzles] * (count // 2), 1))
        assert score_value(tmp_path / f"{count}.npz").scores["overall"]["solved"] == 1 / 2
