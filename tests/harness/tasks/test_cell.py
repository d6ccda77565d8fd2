import csv
from types import SimpleNamespace

import numpy as np
import pytest

from sdlm import sudoku
from sdlm.errors import InputError
from sdlm.harness import UNPARSABLE
from sdlm.harness.policies.references.loader import OraclePolicy
from sdlm.harness.tasks.cell import CellTask
from sdlm.sudoku.overlap import compute_puzzle_keys
from sdlm.sudoku.rng import draw_bits, sample_integers
from tests import reference
from tests.releases import read_release_rows


@pytest.fixture(scope="module")
def puzzles(small_release):
    return reference.parse_grids(row["puzzle"] for row in read_release_rows(small_release, "test")[:40])


def run_cell_task(compute_sets, puzzles, mode, budget):
    """Return the answer columns of a policy whose `sets` is `compute_sets`, and a column `solved`."""
    columns = CellTask(mode, budget, 1).run_rounds(SimpleNamespace(sets=compute_sets), puzzles)
    return columns | {"solved": sudoku.solves(puzzles, reference.parse_grids(columns["board"].to_pylist()))}


def compute_noisy_sets(grids):
    """Return stage-2 sets, of which 20% get a random extra digit, and 0.1% are empty or unparsable."""
    noise = sample_integers(draw_bits(compute_puzzle_keys(grids), 81), 2000)
    sets = sudoku.consistent_values(grids, 2) | np.where(noise < 400, 1 << noise % 9, 0)
    return np.select([noise == 1998, noise == 1999], [0, UNPARSABLE], sets)


@pytest.mark.parametrize("compute_sets", [OraclePolicy(1).sets, OraclePolicy(3).sets, compute_noisy_sets])
def test_batched_search_matches_the_reference_implementation(puzzles, compute_sets):
    def list_candidates(grid):
        sets = compute_sets(np.array([grid], np.uint8))[0]
        empty_cells = [cell for cell in range(81) if not grid[cell]]
        return {cell: [digit for digit in range(1, 10) if sets[cell] & (1 << (digit - 1))] for cell in empty_cells}

    answers = run_cell_task(compute_sets, puzzles, "search", 60)
    expected = [reference.count_search_rounds(puzzle, list_candidates, 60) for puzzle in puzzles.tolist()]
    assert list(zip(answers["rounds"], answers["solved"], strict=True)) == expected
    assert 0 < answers["solved"].sum() < len(puzzles)


def test_fill_solves_what_search_solves_without_a_branch(puzzles):
    filled, searched = (run_cell_task(OraclePolicy(1).sets, puzzles, mode, 256) for mode in ("fill", "search"))
    assert (filled["solved"] == searched["solved"] & (searched["branches"] == 0)).all()
    assert 0 < filled["solved"].sum() < searched["solved"].sum()


def test_task_makes_no_deduction_of_its_own(puzzles):
    one_empty_cell = sudoku.solve(puzzles) * (np.arange(81) > 0)
    assert not run_cell_task(lambda grids: np.full(grids.shape, 511), one_empty_cell, "fill", 81)["solved"].any()


def test_unparsable_answer_ends_the_branch_and_is_counted(puzzles):
    answers = run_cell_task(lambda grids: np.full(grids.shape, UNPARSABLE), puzzles, "search", 9)
    assert (answers["rounds"] == 1).all()
    assert (answers["unparsable"] == (puzzles == 0).sum(axis=1)).all()


def test_answers_of_the_wrong_shape_are_rejected(puzzles):
    with pytest.raises(InputError, match=r"shape \(40, 81\)"):
        run_cell_task(lambda grids: np.ones((len(grids), 81, 9), int), puzzles, "fill", 81)


@pytest.mark.parametrize("stage", sudoku.STAGES)
def test_oracle_round_counts_match_the_reference_on_real_puzzles(real_data, stage):
    rows = list(csv.DictReader((real_data / "sudoku/oracle_rounds.csv").read_text().splitlines()))
    answers = run_cell_task(
        OraclePolicy(stage).sets, reference.parse_grids(row["puzzle"] for row in rows), "search", 1024
    )
    expected = [row[f"oracle_{stage}"] for row in rows]
    assert np.where(answers["solved"], answers["rounds"].astype(str), "").tolist() == expected
