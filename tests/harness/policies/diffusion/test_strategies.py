import math

import numpy as np
import pytest
import torch

from sdlm.errors import InputError
from sdlm.harness.policies.diffusion import rng as tensor_rng
from sdlm.harness.policies.diffusion.config import DecodingConfig
from sdlm.harness.policies.diffusion.decoding import Decoding, LogitsPolicy, decode_masked
from sdlm.sudoku import rng

WEIGHTS = np.random.default_rng(0).normal(size=(81, 81 * 9))
PUZZLES = (np.random.default_rng(1).integers(1, 10, (4, 81)) * (np.arange(81) % 5 < np.arange(4)[:, None])).astype("u1")


def compute_logits(boards):
    """Return logits of varied sharpness that depend on the whole board."""
    return np.sin((boards + 1.0) @ WEIGHTS).reshape(-1, 81, 9) * np.linspace(1, 40, 81)[:, None]


def create_decoding(**options):
    return Decoding.from_config(DecodingConfig(**options))


def decode_reference(puzzle, decoding):
    """Return the board and the number of steps, by the definitions in the papers."""
    board, step = puzzle.copy(), 0
    while not board.all() if decoding.is_adaptive else step < decoding.steps:
        step += 1
        probabilities = torch.tensor(compute_logits(board[None])[0]).softmax(1).tolist()
        entropies = [-sum(value * math.log(value) for value in cell) for cell in probabilities]
        cells = sorted(np.flatnonzero(board == 0), key=lambda cell: entropies[cell])
        if step == decoding.steps:
            revealed = cells
        elif decoding.strategy == "entropy":
            revealed = cells[: len(cells) - round((puzzle == 0).sum() * (1 - step / decoding.steps))]
        elif decoding.strategy == "threshold":
            revealed = [cell for cell in cells if max(probabilities[cell]) >= decoding.threshold]
            revealed = revealed or [max(cells, key=lambda cell: max(probabilities[cell]))]
        else:
            prefixes = [[entropies[cell] for cell in cells[: index + 1]] for index in range(len(cells))]
            revealed = cells[: max(len(each) for each in prefixes if sum(each) - max(each) <= decoding.entropy_bound)]
        for cell in revealed:
            board[cell] = np.argmax(probabilities[cell]) + 1
    return board.tolist(), step


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "entropy", "steps": 7},
        {"strategy": "threshold"},
        {"strategy": "threshold", "threshold": 0.99, "steps": 3},
        {"strategy": "entropy-bounded"},
        {"strategy": "entropy-bounded", "entropy_bound": 2.0},
        {"strategy": "entropy-bounded", "entropy_bound": 0.0},
    ],
    ids=str,
)
def test_strategies_match_the_reference_in_boards_and_passes(options):
    decoding = create_decoding(**options)
    result = LogitsPolicy(compute_logits, decoding).boards(PUZZLES)
    expected = [decode_reference(puzzle, decoding) for puzzle in PUZZLES]
    assert list(zip(result.boards.tolist(), result.passes.tolist(), strict=True)) == expected


def test_logits_can_be_a_tensor_and_seeds_determine_the_random_order():
    decoding, seeds = create_decoding(strategy="random", steps=4), np.arange(4, dtype=np.uint64)
    boards = LogitsPolicy(compute_logits, decoding).boards(PUZZLES, seeds).boards
    policy = LogitsPolicy(lambda boards: torch.tensor(compute_logits(boards)), decoding)
    assert (policy.boards(PUZZLES[::-1], seeds[::-1]).boards == boards[::-1]).all()
    assert (policy.boards(PUZZLES, seeds + 1).boards != boards).any(axis=1).all()


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (np.zeros((4, 81, 10)), r"not shape \(4, 81, 10\)"),
        (None, "not shape"),
        ({"logits": 1}, "not a dict"),
        (np.full((4, 81, 9), np.nan), "NaN"),
    ],
)
def test_invalid_logits_are_refused(reply, message):
    with pytest.raises(InputError, match=message):
        LogitsPolicy(lambda _: reply, Decoding()).boards(PUZZLES)


@pytest.mark.parametrize(
    "options",
    [{"threshold": 0.5}, {"strategy": "threshold", "remask": True}, {"strategy": "threshold", "entropy_bound": 1.0}],
)
def test_an_option_that_the_strategy_ignores_is_refused(options):
    with pytest.raises(InputError, match="does not apply to --strategy"):
        create_decoding(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"noise": 1.0, "remask": True},
        {"strategy": "random"},
        {"strategy": "threshold"},
        {"strategy": "entropy-bounded"},
    ],
)
def test_decoding_reads_no_value_from_the_device_between_halting_checks(options):
    """A meta tensor has no values, so reading one, or copying it to the host, raises an error."""
    clues, logits = torch.zeros(2, 81, dtype=torch.long, device="meta"), torch.zeros(2, 81, 9, device="meta")
    boards, _ = decode_masked(lambda _: logits, clues, np.zeros(2, np.uint64), create_decoding(steps=7, **options))
    assert boards.is_meta


def test_tensor_random_bits_equal_those_of_numpy():
    keys = rng.create_keys("test", range(50))
    bits = tensor_rng.draw_bits(tensor_rng.upload_keys(keys, torch.device("cpu")), 81)
    assert (bits.numpy().view(np.uint64) == rng.draw_bits(keys, 81)).all()
