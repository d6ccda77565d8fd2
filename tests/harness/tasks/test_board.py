import numpy as np
import pyarrow as pa
import pytest

from sdlm import sudoku
from sdlm.errors import InputError
from sdlm.harness import Boards
from sdlm.harness.api.options import SamplingConfig
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.metrics.scores import compute_scores
from sdlm.harness.tasks.board import BoardTask, derive_seeds
from sdlm.sudoku.overlap import compute_puzzle_keys


class Coin:
    """Solves a puzzle if its seed is odd, and otherwise gives a truncated reply without a board."""

    def boards(self, puzzles, seeds):
        is_solved, ones = seeds % 2 == 1, np.ones(len(puzzles), np.int64)
        boards = sudoku.solve(puzzles) * is_solved[:, None]
        return Boards(boards, ones, 10 * ones, list(map(str, seeds)), ~is_solved, 1e9 * ones)


@pytest.fixture
def dataset(small_release):
    return load_dataset(small_release, "validation").sample_rows(40)


def run_task(task, policy, rows):
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | task.run_batch(policy, rows))


def test_default_seeds_are_the_puzzle_keys_and_all_others_differ(dataset):
    puzzles = dataset.parse_column("puzzle")
    assert (derive_seeds(puzzles, 0, 0) == compute_puzzle_keys(puzzles)).all()
    assert len(np.unique([derive_seeds(puzzles, seed, index) for seed in range(3) for index in range(3)])) == 9 * 40


def test_samples_give_accuracy_pass_at_k_and_total_costs(dataset):
    task, puzzles = BoardTask(samples=3, seed=5), dataset.parse_column("puzzle")
    answers = run_task(task, Coin(), dataset.table)
    seeds = np.stack([derive_seeds(puzzles, 5, index) for index in range(3)], axis=1)
    assert answers["sample_texts"].to_pylist() == seeds.astype(str).tolist()
    assert answers.slice(7, 5) == run_task(task, Coin(), dataset.table.slice(7, 5))
    scores, is_solved = compute_scores(task, [answers])["overall"], seeds % 2 == 1
    assert scores["solved"] == pytest.approx(is_solved.mean()) == scores["pass_at_1"]
    assert scores["pass_at_3"] == is_solved.any(axis=1).mean() == scores["majority_solved"]
    assert scores["truncated"] == pytest.approx(1 - is_solved.mean()) == scores["unparsable"]
    assert (scores["passes"], scores["tokens"], scores["flops"]) == (3, 30, 3e9)


def test_repeating_a_sample_does_not_narrow_the_interval(dataset):
    class SameCoin:
        def boards(self, puzzles, seeds):
            return Coin().boards(puzzles, compute_puzzle_keys(puzzles))

    tasks = BoardTask(), BoardTask(samples=16)
    single, repeated = (compute_scores(task, [run_task(task, SameCoin(), dataset.table)]) for task in tasks)
    assert repeated["overall"]["intervals"]["solved"] == pytest.approx(single["overall"]["intervals"]["solved"])


def test_only_sampling_options_that_change_answers_are_settings():
    assert BoardTask.from_config(SamplingConfig(samples=1, seed=0), is_stochastic=False).settings == {}
    assert BoardTask.from_config(SamplingConfig(samples=4, seed=1)).settings == {"samples": 4, "seed": 1}
    with pytest.raises(InputError, match=r"deterministic.*Remove --samples 4, or add noise"):
        BoardTask.from_config(SamplingConfig(samples=4), is_stochastic=False, remedy="add noise")


@pytest.mark.parametrize(
    "fields", [{"tokens": 3}, {"passes": [1]}, {"flops": [np.nan] * 40}, {"texts": "x" * 40}, {"texts": [None] * 40}]
)
def test_malformed_fields_are_input_errors(dataset, fields):
    class Policy:
        def boards(self, puzzles):
            return Boards(puzzles, **fields)

    with pytest.raises(InputError, match=f"Boards.{next(iter(fields))} must have one"):
        BoardTask().run_batch(Policy(), dataset.table)
