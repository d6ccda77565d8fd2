import numpy as np
import pytest
import torch

from sdlm.errors import InputError
from sdlm.harness import evaluate, select
from sdlm.harness.policies.diffusion.decoding import Decoding, DiffusionPolicy
from sdlm.harness.policies.diffusion.networks import LoopedNetwork, TransformerNetwork, pool_constraints
from sdlm.harness.training import train_diffusion
from tests import reference
from tests.releases import read_release_rows


@pytest.fixture(scope="module")
def puzzles(small_release):
    return reference.parse_grids(row["puzzle"] for row in read_release_rows(small_release, "test")[:21])


class RecordingNetwork(torch.nn.Module):
    """Records its first board. It predicts 1, with a confidence that rises and a margin that falls with the cell."""

    pass_count = step_flops = 1

    def __init__(self):
        super().__init__()
        best = torch.linspace(0.3, 0.45, 81)
        second_best = best - torch.linspace(0.15, 0.01, 81)
        remainder = ((1 - best - second_best) / 7).expand(7, -1)
        self.logits = torch.nn.Parameter(torch.vstack([best, second_best, remainder]).T.log())
        self.boards = []

    def forward(self, boards, state):
        self.boards.append(boards[0].numpy().copy())
        return self.logits.expand(1, len(boards), -1, -1), None


def record_revealed_cells(**settings):
    """Return a mask of the revealed cells before each step of decoding an empty grid."""
    network = RecordingNetwork()
    DiffusionPolicy(network, Decoding(**settings)).boards(np.zeros((1, 81), np.uint8))
    return np.array(network.boards) > 0


def test_the_strategy_determines_which_cells_are_revealed():
    assert np.flatnonzero(record_revealed_cells(steps=27)[1]).tolist() == [78, 79, 80]
    assert np.flatnonzero(record_revealed_cells(steps=27, strategy="margin")[1]).tolist() == [0, 1, 2]


def test_the_schedule_determines_how_many_cells_are_revealed():
    assert record_revealed_cells(steps=3, strategy="random").sum(axis=1).tolist() == [0, 27, 54]
    assert record_revealed_cells(steps=3, schedule="cosine").sum(axis=1).tolist() == [0, 11, 41]


@pytest.mark.parametrize("remask", [False, True])
def test_a_revealed_cell_is_masked_again_only_with_remask(remask):
    is_revealed = record_revealed_cells(steps=9, noise=1.0, remask=remask)
    assert is_revealed.sum(axis=1).tolist() == list(range(0, 81, 9))
    assert (is_revealed[:-1] & ~is_revealed[1:]).any() == remask


@pytest.mark.parametrize(
    "settings", [{}, {"schedule": "cosine", "noise": 0.5, "remask": True}], ids=["default", "noisy"]
)
@pytest.mark.parametrize("strategy", ["random", "confidence", "margin"])
@pytest.mark.parametrize(("network_class", "shape"), [(LoopedNetwork, (16, 2)), (TransformerNetwork, (32, 1))])
def test_boards_are_full_keep_their_clues_and_do_not_depend_on_the_batch(
    puzzles, network_class, shape, strategy, settings
):
    torch.manual_seed(0)
    policy = DiffusionPolicy(network_class(*shape).eval(), Decoding(5, strategy, **settings))
    boards = policy.boards(puzzles).boards
    assert boards.all()
    assert (boards[puzzles > 0] == puzzles[puzzles > 0]).all()
    assert (policy.boards(puzzles[::-3]).boards == boards[::-3]).all()


def test_pooling_sums_over_the_cells_and_each_digits_rows_columns_and_boxes():
    torch.manual_seed(0)
    values = torch.randn(2, 81, 9, 3)
    expected = torch.stack([values[:, unit].sum(dim=1) for unit in reference.UNITS], dim=1).reshape(2, 3, 81, 3)
    torch.testing.assert_close(pool_constraints(values), torch.cat([values.sum(dim=2)[:, None], expected], dim=1))


def test_a_short_run_learns_and_is_selected_and_scored(small_release, tmp_path):
    settings = {
        "steps": 8,
        "checkpoint_every": 4,
        "width": 16,
        "batch_size": 8,
        "learning_rate": 0.01,
        "validation_rows": 3,
    }
    trained = train_diffusion(data=small_release, output_dir=tmp_path, **settings)
    selection = select(
        data=small_release,
        limit=15,
        runs_dir=tmp_path / "runs",
        model=trained.run_directory,
        steps=[1, 10],
        strategy=["random", "margin"],
    )
    assert len(selection.runs) == 8
    assert (selection.winner.settings["steps"], selection.winner.settings["strategy"]) == (10, "margin")
    run = evaluate("test", small_release, 16, tmp_path / "runs")[0]
    assert run.get_ledger_status().selected and run.scores["buckets"]["original"]["solved"] >= 0.5
    assert run.scores["overall"]["passes"] == 60 and "given the constraints" in run.name and "parameters" in run.name


def test_the_policy_needs_a_diffusion_checkpoint(small_release, tmp_path):
    with pytest.raises(InputError, match="sdlm train diffusion"):
        evaluate("test", small_release, policy="diffusion", model=tmp_path)
