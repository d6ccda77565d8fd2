"""A language model as a board policy, independent of the backend that writes its replies."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from sdlm.puzzles.extraction import extract_board
from sdlm.sudoku import CELLS, Grids
from sdlm.sudoku.rng import Keys
from sdlm.sudoku.text import parse_grids

from ...api.policy import Boards
from ...api.task import Columns
from ...tasks.board import BoardTask, combine_samples, derive_seeds
from .prompts import BoardPrompt, Conversation


class Reply(NamedTuple):
    text: str
    token_count: int | None  # None if the server does not report it
    is_truncated: bool


class Backend(Protocol):
    def generate_replies(self, conversations: list[Conversation], seeds: list[int]) -> list[Reply]:
        """Return a reply to each of `conversations`, sampled with its 64-bit entry of `seeds`, or raise an error."""


@dataclass(frozen=True)
class ChatPolicy:
    prompt: BoardPrompt
    backend: Backend

    def sample_boards(self, puzzles: Grids, seeds_by_sample: list[Keys]) -> list[Boards]:
        """Return the boards of `puzzles` for each of `seeds_by_sample`, all from one call of the backend."""
        conversations, sample_count = list(map(self.prompt.render_conversation, puzzles.tolist())), len(seeds_by_sample)
        replies = self.backend.generate_replies(
            [conversation for conversation in conversations for _ in range(sample_count)],
            np.transpose(seeds_by_sample).ravel().tolist(),
        )
        return [parse_replies(replies[sample_index::sample_count]) for sample_index in range(sample_count)]


class ChatTask(BoardTask):
    """Requests all the samples of a chunk together, which fills a GPU or a server. It is stored as a BoardTask."""

    def run_batch(self, policy: Any, inputs: pa.Table) -> Columns:
        puzzles = parse_grids(inputs["puzzle"])[0]
        seeds_by_sample = [derive_seeds(puzzles, self.seed, sample_index) for sample_index in range(self.samples)]
        return combine_samples(policy.sample_boards(puzzles, seeds_by_sample))

    def warm_up(self, policy: Any) -> None:
        """Do nothing: one more reply would take as long as a whole batch, and a server would charge for it."""


def parse_replies(replies: list[Reply]) -> Boards:
    """Return the board in each of `replies`, which is all zeros if there is none."""
    texts, token_counts, is_truncated = map(list, zip(*replies, strict=True))
    return Boards(
        parse_grids(pa.array([extract_board(text) or "0" * CELLS for text in texts]))[0],
        tokens=None if None in token_counts else np.array(token_counts, np.int64),
        texts=texts,
        truncated=np.array(is_truncated),
    )
