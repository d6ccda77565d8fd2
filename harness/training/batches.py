"""`iterate_batches`: the examples that sdlm's trainers learn from, for a user's own training loop."""

from collections.abc import Iterator
from itertools import count
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

from sdlm.errors import InputError
from sdlm.keywords import reject_unknown_keywords
from sdlm.sudoku import Grids
from sdlm.sudoku.rng import create_keys, mix_bits

from ..executors.sharding import Shard, parse_shard
from .data import TrainingPuzzles

BLOCK_ROWS = 16_384  # sampled together, so that small batches also fill the solver's vector lanes and threads
MAX_BATCH_SIZE, MAX_STEP, MAX_SEED = 1 << 20, 1 << 40, (1 << 64) - 1


class Batch(NamedTuple):
    puzzles: Grids  # (batch_size, 81), with 0 for an empty cell
    solutions: Grids  # (batch_size, 81), digits 1 to 9


@reject_unknown_keywords
def iterate_batches(
    data: str | Path = "release",
    batch_size: int = 256,
    *,
    seed: int = 0,
    shard: str | None = None,
    start_step: int = 0,
    augment: bool = True,
) -> Iterator[Batch]:
    """Return an endless iterator of batches, sampled with replacement from the `train` split of the release `data`.

    A batch depends only on the arguments and its step, which counts from `start_step`. With `shard` "I/N" it is the
    I-th of N equal parts of the batch of `N * batch_size` rows. With `augment`, each row is under a random symmetry,
    unless that would give it a rating that `train` does not have.
    """
    batch_size = validate_integer("batch_size", batch_size, 1, MAX_BATCH_SIZE)
    seed = validate_integer("seed", seed, 0, MAX_SEED)
    start_step = validate_integer("start_step", start_step, 0, MAX_STEP)
    own_shard = parse_shard(shard)
    return generate_batches(TrainingPuzzles.from_release(data), batch_size, seed, own_shard, start_step, augment)


def generate_batches(
    pool: TrainingPuzzles, batch_size: int, seed: int, shard: Shard, start_step: int, augment: bool
) -> Iterator[Batch]:
    steps_per_block = max(BLOCK_ROWS // batch_size, 1)
    row_keys = create_keys("batch rows", range(shard.shard_index * batch_size, (shard.shard_index + 1) * batch_size))
    for first_step in count(start_step, steps_per_block):
        step_keys = create_keys(f"{seed}:batches", range(first_step, first_step + steps_per_block))
        keys = mix_bits(step_keys[:, None] ^ row_keys).ravel()
        puzzles, solutions = pool.sample_puzzles(keys, augment)
        for start in range(0, len(keys), batch_size):  # copies, so that a batch that is kept does not keep its block
            yield Batch(puzzles[start : start + batch_size].copy(), solutions[start : start + batch_size].copy())


def validate_integer(name: str, value: object, minimum: int, maximum: int) -> int:
    """Return `value` as an int, or raise InputError about the parameter `name`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InputError(f"`{name}` must be an integer from {minimum} to {maximum:,}, not {value!r}.")
    return int(value)
