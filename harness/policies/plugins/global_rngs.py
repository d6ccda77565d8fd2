"""Seeds for a user's policy that takes none, and draws from the global generators of Python, NumPy or torch."""

import hashlib
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sdlm.sudoku import Grids
from sdlm.sudoku.rng import Keys

from ...api.policy import BoardPolicy, Boards


class GlobalGenerator(NamedTuple):
    set_seed: Callable[[int], object]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]


def list_generators() -> list[GlobalGenerator]:
    """Return the global generators that are in use. This neither imports torch nor initializes CUDA."""
    generators = [
        GlobalGenerator(random.seed, random.getstate, random.setstate),
        GlobalGenerator(np.random.seed, np.random.get_state, np.random.set_state),
    ]
    if torch := sys.modules.get("torch"):
        generators += map(wrap_torch_generator, [torch.default_generator, *torch.cuda.default_generators])
    return generators


def wrap_torch_generator(generator: Any) -> GlobalGenerator:
    """The state is a NumPy array, since equal tensors do not pickle to equal bytes."""
    convert_to_tensor = sys.modules["torch"].from_numpy
    return GlobalGenerator(
        generator.manual_seed,
        lambda: generator.get_state().numpy(),
        lambda state: generator.set_state(convert_to_tensor(state)),
    )


def serialize_generator_states() -> bytes:
    return pickle.dumps([generator.get_state() for generator in list_generators()])


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the generators for the block, then restore them, since the caller may be a training loop."""
    states = [(generator, generator.get_state()) for generator in list_generators()]
    try:
        for generator, _ in states:
            generator.set_seed(seed)
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)


@dataclass(frozen=True)
class GloballySeededPolicy:
    """A whole batch shares one seed. A run's chunks are fixed, so its answers do not depend on shards or workers."""

    policy: BoardPolicy

    def boards(self, puzzles: Grids, seeds: Keys) -> Boards | Grids:
        with seed_global_generators(int.from_bytes(hashlib.sha256(seeds.tobytes()).digest()[:4])):
            return self.policy.boards(puzzles)
