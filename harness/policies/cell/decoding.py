"""The transformers backend's decode loop, which treats the cells of a grid as branches of one shared prefix."""

from collections.abc import Callable, Iterable
from itertools import batched

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from ...models.runtime import upload_array
from .answers import Decoding
from .batching import split_batches
from .logits import compute_logits
from .packing import Packing, create_branch_mask
from .prompts import GridPrompts, Prompts
from .tree_attention import TreeKVCache

type TokenSelector = Callable[[Tensor], Tensor]  # from (N, vocabulary size) logits to N token ids

# The host reads the answers, and drops the finished ones, after this many tokens. A read leaves an accelerator idle.
CPU_READ_INTERVAL, ACCELERATOR_READ_INTERVAL = 1, 4
MAX_LOGIT_ROWS = 2048


def select_greedy_tokens(logits: Tensor) -> Tensor:
    return logits.argmax(dim=-1)


@torch.no_grad()
def complete_prompts(
    model: PreTrainedModel,
    prompts: Iterable[GridPrompts],
    decoding: Decoding,
    batch_tokens: int,
    select_tokens: TokenSelector = select_greedy_tokens,
) -> list[list[int]]:
    """Return the answer's token ids for each of `prompts`, as a flat list in the same order."""
    batches = split_batches(prompts, decoding.max_tokens + decoding.latent_steps, batch_tokens)
    return [answer for batch in batches for answer in complete_batch(model, batch, decoding, select_tokens)]


def complete_batch(
    model: PreTrainedModel, prompts: Prompts, decoding: Decoding, select_tokens: TokenSelector
) -> list[list[int]]:
    decoder = BatchDecoder(model, prompts, decoding, select_tokens)
    read_interval = CPU_READ_INTERVAL if model.device.type == "cpu" else ACCELERATOR_READ_INTERVAL
    answers = np.zeros((sum(map(len, prompts)), decoding.max_tokens), np.int64)
    active_rows, stop_token_ids = np.arange(len(answers)), list(decoding.stop_token_ids)
    for token_indices in batched(range(decoding.max_tokens), read_interval, strict=False):
        tokens = torch.stack([decoder.decode_token() for _ in token_indices], dim=1).numpy(force=True)
        answers[active_rows[:, None], token_indices] = tokens
        (kept_rows,) = np.nonzero(~np.isin(tokens, stop_token_ids).any(axis=1))
        if not len(kept_rows):
            break
        if len(kept_rows) < len(active_rows):
            active_rows = active_rows[kept_rows]
            decoder.keep_rows(kept_rows)
    is_last = np.isin(answers, stop_token_ids)
    is_last[:, -1] = True
    return [answer[: last + 1] for answer, last in zip(answers.tolist(), is_last.argmax(axis=1).tolist(), strict=True)]


class BatchDecoder:
    """Generates a token at a time for the active branches of a batch, without reading anything from the device."""

    def __init__(
        self, model: PreTrainedModel, prompts: Prompts, decoding: Decoding, select_tokens: TokenSelector
    ) -> None:
        self.model, self.latent_steps, self.select_tokens = model, decoding.latent_steps, select_tokens
        reserved_slots = decoding.max_tokens - 1 + decoding.latent_steps
        self.cache, self.prompt_states = TreeKVCache.prefill_prompts(model, prompts, reserved_slots)
        self.active_mask = create_branch_mask(prompts)
        self.packing = Packing.from_mask(self.active_mask, model.device)
        self.last_tokens: Tensor | None = None
        self.automaton = decoding.grammar and [upload_array(each, model.device) for each in decoding.grammar.automaton]
        self.grammar_states = torch.zeros_like(self.packing.indices)

    def decode_token(self) -> Tensor:
        """Return the next token of each active branch."""
        tokens = self.last_tokens
        hidden_states = self.prompt_states if tokens is None else self.cache.append_tokens(tokens, self.packing)
        hidden_states = self.cache.run_latent_steps(hidden_states, self.packing, self.latent_steps)
        logit_blocks = (compute_logits(self.model, block) for block in hidden_states.split(MAX_LOGIT_ROWS))
        if self.automaton:
            token_ids, transitions = self.automaton
            logits = torch.cat([block[:, token_ids] for block in logit_blocks])
            next_states = transitions[self.grammar_states]
            columns = self.select_tokens(logits.masked_fill(next_states < 0, -torch.inf))
            self.grammar_states, self.last_tokens = next_states.gather(1, columns[:, None])[:, 0], token_ids[columns]
        else:
            self.last_tokens = torch.cat(list(map(self.select_tokens, logit_blocks)))
        return self.last_tokens

    def keep_rows(self, rows: NDArray[np.intp]) -> None:
        """Deactivate every active branch whose index among them is not in `rows`."""
        assert self.last_tokens is not None
        kept_indices = np.flatnonzero(self.active_mask)[rows]
        self.active_mask = np.zeros_like(self.active_mask)
        self.active_mask.flat[kept_indices] = True
        self.packing = Packing.from_mask(self.active_mask, self.model.device)
        device_rows = upload_array(rows, self.model.device)
        self.last_tokens, self.grammar_states = self.last_tokens[device_rows], self.grammar_states[device_rows]
