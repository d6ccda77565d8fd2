"""A language model as a cell policy, independent of the backend that completes its prompts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, pairwise, tee

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.sudoku import Grids

from ...api.policy import Answers
from ...models.flops import TransformerFlops
from ...models.prefetch import prefetch_blocks
from .answers import MAX_ANSWER_TOKENS, Decoding, parse_answer
from .batching import find_prefix_length
from .prompts import GridPrompts, Prompter, Prompts

type Backend = Callable[[Iterable[GridPrompts]], list[list[int]]]  # returns each answer's token ids, as a flat list

ENCODING_BLOCK_GRIDS = 32


@dataclass(frozen=True)
class ModelPolicy:
    prompter: Prompter
    stage: int
    decoding: Decoding
    context_length: int
    complete_prompts: Backend
    flops: TransformerFlops | None = None

    def sets(self, grids: Grids) -> Answers:
        """Grids are run in the order of their cell counts, so that a batch has little padding."""
        order = np.argsort(np.count_nonzero(grids, axis=1), kind="stable")
        is_empty, rows = grids[order] == 0, np.argsort(order)
        with prefetch_blocks(self.encode_prompts, grids[order], ENCODING_BLOCK_GRIDS) as blocks:
            pending_prompts, prompts = tee(chain.from_iterable(blocks))
            answers = self.complete_prompts(pending_prompts)
        texts, cell_sets = self.parse_answers(answers)
        digit_sets, cell_token_counts = np.zeros(grids.shape, np.uint16), np.zeros(grids.shape, np.int64)
        digit_sets[is_empty], cell_token_counts[is_empty] = cell_sets, list(map(len, answers))
        grid_texts = [texts[start:stop] for start, stop in pairwise([0, *is_empty.sum(axis=1).cumsum().tolist()])]
        token_counts = cell_token_counts.sum(axis=1)[rows]
        return Answers(
            sets=digit_sets[rows],
            passes=token_counts * (self.decoding.latent_steps + 1),
            tokens=token_counts,
            texts=[grid_texts[row] for row in rows],
            flops=self.count_flops(list(prompts), is_empty, cell_token_counts)[rows] if self.flops else None,
        )

    def count_flops(
        self, prompts: Prompts, is_empty: NDArray[np.bool_], token_counts: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """Return each grid's FLOPs, counting the common prefix of its `prompts` once. The arrays are (grids, 81)."""
        assert self.flops
        flops, prefix_lengths = self.flops, np.array(list(map(find_prefix_length, prompts)))
        prompt_lengths = np.zeros_like(token_counts)
        prompt_lengths[is_empty] = list(map(len, chain.from_iterable(prompts)))
        branch_flops = flops.count_span(
            prefix_lengths[:, None], prompt_lengths - prefix_lengths[:, None] + token_counts - 1
        )
        latent_flops = flops.count_span(prompt_lengths + (token_counts - 1) / 2, self.decoding.latent_steps)
        cell_flops = branch_flops + token_counts * (latent_flops + flops.per_prediction)
        return np.asarray(flops.count_span(0, prefix_lengths) + (cell_flops * is_empty).sum(axis=1))

    def encode_prompts(self, grids: Grids) -> Prompts:
        prompts = self.prompter.encode_prompts(grids, self.stage)
        check_sequence_length(prompts, self.decoding.latent_steps, self.context_length)
        return prompts

    def parse_answers(self, answers: list[list[int]]) -> tuple[list[str], list[int]]:
        """Return the text of each of `answers` without its stop token, and its digit set. Most answers repeat."""
        indices: dict[tuple[int, ...], int] = {}
        answer_indices = [indices.setdefault(tuple(answer), len(indices)) for answer in answers]
        contents = [answer[:-1] if answer[-1] in self.decoding.stop_token_ids else answer for answer in indices]
        texts = self.prompter.tokenizer.backend_tokenizer.decode_batch(contents, skip_special_tokens=False)
        digit_sets = list(map(parse_answer, texts))
        return [texts[index] for index in answer_indices], [digit_sets[index] for index in answer_indices]


def check_sequence_length(prompts: Prompts, latent_steps: int, context_length: int) -> int:
    """Return the length of the longest of `prompts` with its answer. Raise InputError if it exceeds the context."""
    prompt_length = max(map(len, chain.from_iterable(prompts)), default=0)
    sequence_length = prompt_length + MAX_ANSWER_TOKENS + latent_steps
    if sequence_length > context_length:
        raise InputError(
            f"A prompt of {prompt_length:,} tokens and its answer do not fit the model's context of "
            f"{context_length:,}. Shorten the template."
        )
    return sequence_length
