import json
import shutil

import numba
import numpy as np
import pytest

from sdlm.errors import InputError
from sdlm.harness import evaluate, select
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.policies.pairwise.gibbs import CHAIN_COUNT, PairwisePolicy
from sdlm.harness.training import train_pairwise
from sdlm.harness.training.config import PairwiseSettings
from sdlm.harness.training.pairwise.fitting import compute_loss_and_gradient, fit_weights, quantize_weights
from sdlm.sudoku.rng import create_keys
from tests import reference

PEER_COUPLINGS = np.array([[other in peers for other in range(81)] for peers in reference.PEERS])


@pytest.fixture(scope="module")
def checkpoint(small_release, tmp_path_factory):
    return train_pairwise(data=small_release, output_dir=tmp_path_factory.mktemp("pairwise")).checkpoint


@pytest.fixture(scope="module")
def hard_rows(small_release):
    dataset = load_dataset(small_release, "test_ood_confirm").sample_rows(24)
    return dataset.parse_column("puzzle"), dataset.parse_column("solution")


def test_the_fit_finds_exactly_the_peers(checkpoint):
    rows = json.loads((checkpoint / "sdlm.json").read_text())["settings"]["couplings"]
    assert rows == ["".join(map(str, row)) for row in PEER_COUPLINGS.astype(int)]


def test_the_rules_come_from_the_data(small_release, hard_rows):
    """With the cells of every grid shuffled alike, rows, columns and boxes are of no use."""
    order = np.random.default_rng(0).permutation(81)
    solutions = load_dataset(small_release, "train").parse_column("solution")[:, order]
    couplings = quantize_weights(fit_weights(solutions, PairwiseSettings())[0], solutions)
    boards = PairwisePolicy(couplings, 0.5, 100_000).boards(hard_rows[0][:, order]).boards
    assert (boards == hard_rows[1][:, order]).all()


def test_the_gradient_is_that_of_the_pseudolikelihood(hard_rows):
    import torch

    weights, targets = torch.rand(81, 81, generator=torch.manual_seed(0)), torch.from_numpy(hard_rows[1]).long() - 1
    logits = -weights.requires_grad_() @ torch.nn.functional.one_hot(targets).float()
    expected_loss = torch.nn.functional.cross_entropy(logits.mT, targets)
    loss, gradient = compute_loss_and_gradient(weights.detach().numpy(), hard_rows[1])
    assert loss == pytest.approx(expected_loss.item(), rel=1e-5)
    np.testing.assert_allclose(gradient, torch.autograd.grad(81 * expected_loss, weights)[0], atol=1e-5)


@pytest.mark.parametrize("temperature", [0.5, 2.0])
def test_a_cell_is_sampled_from_its_boltzmann_distribution(temperature):
    """Clues force cell 0 to digit 1 and allow cell 1 the digits 1 to 3, whose energies are then 1, 0 and 0."""
    puzzle, couplings = np.array([0, 0, *range(2, 10), *[1] * 71], np.uint8), np.zeros((81, 81), bool)
    couplings[0, 1:10] = couplings[1, 4:10] = True
    policy = PairwisePolicy(couplings | couplings.T, temperature, 1)
    boards = policy.boards(np.tile(puzzle, (4096, 1)), create_keys("test", range(4096))).boards
    factors = np.exp(-np.array([1, 0, 0]) / temperature)
    assert (boards[:, 0] == 1).all()
    assert np.bincount(boards[:, 1])[1:] / 4096 == pytest.approx(factors / factors.sum(), abs=0.025)


def test_results_do_not_depend_on_the_batch_or_the_thread_count(hard_rows, monkeypatch):
    puzzles, policy = hard_rows[0], PairwisePolicy(PEER_COUPLINGS, 0.5, 30)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    result = policy.boards(puzzles)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    other = policy.boards(puzzles[::-2])
    assert (other.boards == result.boards[::-2]).all() and (other.passes == result.passes[::-2]).all()
    assert 0 < (result.passes == 30 * CHAIN_COUNT).sum() < len(puzzles)  # some have reached the limit
    assert result.boards.all() and (result.boards[puzzles > 0] == puzzles[puzzles > 0]).all()
    assert (policy.boards(puzzles, create_keys("other", range(len(puzzles)))).boards != result.boards).any()


def test_operations_are_counted_for_each_candidate_and_link(hard_rows):
    puzzle = hard_rows[0][0]
    candidates = {
        (cell, digit)
        for cell in np.flatnonzero(puzzle == 0)
        for digit in reference.DIGITS - {puzzle[peer] for peer in reference.PEERS[cell]}
    }
    link_count = sum((peer, digit) in candidates for cell, digit in candidates for peer in reference.PEERS[cell])
    result = PairwisePolicy(PEER_COUPLINGS, 0.5, 1).boards(puzzle[None])
    assert (result.passes[0], result.flops[0]) == (CHAIN_COUNT, CHAIN_COUNT * (link_count + 2 * len(candidates)))


@pytest.mark.parametrize("clue_count", [0, 40, 81])
def test_the_densest_couplings_end_at_the_sweep_limit_with_a_full_board(clue_count):
    puzzles = ((np.arange(81) % 9 + 1) * (np.arange(81) < clue_count)).astype(np.uint8)[None]
    result = PairwisePolicy(~np.eye(81, dtype=bool), 2.0, 5).boards(puzzles)
    assert result.boards.all() and (result.boards[0, :clue_count] == puzzles[0, :clue_count]).all()
    assert result.passes[0] == CHAIN_COUNT * (1 if clue_count == 81 else 5)


def test_a_checkpoint_is_selected_and_solves_harder_puzzles(checkpoint, small_release, tmp_path):
    selection = select(data=small_release, limit=30, runs_dir=tmp_path, model=checkpoint, max_sweeps=[1, 10_000])
    assert selection.winner.settings["max_sweeps"] == 10_000
    run = evaluate("test_ood_confirm", small_release, 64, tmp_path)[0]
    assert run.scores["overall"]["solved"] == 1 and run.scores["overall"]["flops"] > 0 and "search" in run.name


def test_real_puzzles_are_solved(checkpoint, real_data, tmp_path):
    (run,) = evaluate(data=real_data / "sudoku/extreme_train_1k.csv", limit=100, runs_dir=tmp_path, model=checkpoint)
    assert run.scores["overall"]["solved"] == 1


def test_the_commands_run_without_torch_and_a_repeated_run_is_uploaded(sdlm, hub, small_release, tmp_path):
    for package in ("torch", "accelerate", "safetensors"):  # the working directory comes first on the import path
        (tmp_path / f"{package}.py").write_text("raise ModuleNotFoundError")
    train_pairwise(data=small_release, output_dir=tmp_path / "trained/pairwise")
    sdlm("train", "pairwise", "--data", small_release, "--push-to", "lab/runs", env=hub.env | {"HF_TOKEN": hub.token})
    assert "checkpoints/tiny-seed0/pairwise/step-000060/sdlm.json" in hub.repositories["lab/runs"]
    result = sdlm("eval", "--data", small_release, "--split", "test", "--model", "trained/pairwise", "--json")
    assert json.loads(result.stdout)["runs"][0]["overall"]["solved"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 1, "batch_size": 2}, "positive energy"),
        ({"learning_rate": 0.0}, "no positive weight"),
        ({"log_with": "x"}, "log-with"),
    ],
)
def test_unusable_settings_are_refused_and_leave_no_run(small_release, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train_pairwise(data=small_release, output_dir=tmp_path, **options)
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.parametrize("couplings", [None, [], ["1" * 81] * 81, ["0" * 80 + "1"] * 80 + ["0" * 81], ["2" * 81] * 81])
def test_damaged_couplings_are_refused(checkpoint, small_release, tmp_path, couplings):
    path = shutil.copytree(checkpoint, tmp_path / "copy") / "sdlm.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"settings": {"couplings": couplings}}))
    with pytest.raises(InputError, match="is damaged: `couplings`"):
        evaluate("validation", small_release, runs_dir=tmp_path, model=path.parent)
