"""The transformers backend: batched `generate`, from which a sequence is removed as soon as it ends.

Nothing is padded, because some recurrent models ignore the attention mask. A batch starts at the length of its shortest
sequence, and the rest of each longer one is forced token by token.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, GenerationConfig, PreTrainedModel

from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.sudoku.rng import derive_keys

from ...models.causal_model import load_causal_model
from ...models.runtime import Runtime
from .local_backend import Request

RESERVED_TOKENS = 256  # of `batch_tokens` for a sequence that enters a batch; reserving `max_tokens` would shrink it
MAX_LENGTH_DIFFERENCE = 32  # within a batch
PROBE_PROMPTS = [[3, 4, 5, 6, 7], [8, 9, 10, 11, 12]]
FLOAT32_TOLERANCE, HALF_TOLERANCE = 1e-3, 0.1  # of the relative error of the logits


def load_model(model_directory: Path, adapter_directory: Path | None, runtime: Runtime) -> PreTrainedModel:
    """Return the causal model in evaluation mode, with the adapter applied and without its generation defaults."""
    model = load_causal_model(model_directory, adapter_directory, runtime)
    model.generation_config = GenerationConfig()  # `generate` takes every setting that it is not given from this
    return model


@torch.inference_mode()
def supports_batching(model: PreTrainedModel) -> bool:
    """Return whether `model` gives the logits of its own forward pass after a row is removed from a batch's cache.

    RWKV and RecurrentGemma, for example, keep their state elsewhere, and would silently mix the rows.
    """
    options = {"max_new_tokens": 2, "return_dict_in_generate": True, "output_logits": True}
    first = model.generate(torch.tensor(PROBE_PROMPTS, device=model.device), **options)
    if not isinstance(first.cache, Cache):
        return False
    first.cache.reorder_cache(torch.tensor([1], device=model.device))
    try:
        second = model.generate(first.sequences[1:], cache=first.cache, **options)
    except ValueError:  # the model takes no cache
        return False
    actual, expected = torch.cat(second.logits), model(second.sequences[:, :-1], use_cache=False).logits[0, -2:].float()
    tolerance = FLOAT32_TOLERANCE if model.dtype == torch.float32 else HALF_TOLERANCE
    return bool((actual - expected).norm() <= tolerance * expected.norm())


@dataclass
class Sequence:
    request: Request
    tokens: list[int]  # the prompt, and the reply so far

    @property
    def max_length(self) -> int:
        return len(self.request.prompt) + self.request.max_tokens

    @property
    def reply(self) -> list[int]:
        return self.tokens[len(self.request.prompt) :]


class TokenSelector:
    """A logits processor after which the argmax is each row's next token: its known one, or else a sample."""

    def __init__(self, batch: list[Sequence], temperature: float, device: torch.device) -> None:
        self.batch, self.temperature, self.generator = batch, temperature, torch.Generator(device)
        self.seeds = np.array([sequence.request.seed for sequence in batch], np.uint64)

    def __call__(self, input_ids: Tensor, logits: Tensor) -> Tensor:
        if not logits.amax(dim=1).isfinite().all():
            raise InputError("The model's logits are not finite. Use --dtype bfloat16 or float32.")
        position = input_ids.shape[1]
        if self.temperature:
            logits += self.temperature * self.draw_gumbel_noise(logits, position)
        for row_index, sequence in enumerate(self.batch):
            if position < len(sequence.tokens):
                logits[row_index, sequence.tokens[position]] = torch.inf
        return logits

    def draw_gumbel_noise(self, logits: Tensor, position: int) -> Tensor:
        """Return noise in the shape of `logits`. A row's depends only on its seed and `position`."""
        uniforms = torch.empty_like(logits)
        for row, seed in zip(uniforms, derive_keys(self.seeds, f"position {position}").tolist(), strict=True):
            row.uniform_(generator=self.generator.manual_seed(seed))
        return uniforms.log_().neg_().log_().neg_()


@dataclass(frozen=True)
class TransformersGenerator:
    model: PreTrainedModel
    stop_token_ids: frozenset[int]
    temperature: float
    batch_tokens: int

    @staticmethod
    def from_model(
        model: PreTrainedModel, stop_token_ids: frozenset[int], temperature: float, batch_tokens: int
    ) -> TransformersGenerator:
        if not supports_batching(model):
            print_notice(f"This {model.config.model_type} model cannot be batched, so it writes one reply at a time.")
            batch_tokens = 1
        return TransformersGenerator(model, stop_token_ids, temperature, batch_tokens)

    @torch.inference_mode()
    def generate_tokens(self, requests: list[Request]) -> list[list[int]]:
        sequences = [Sequence(request, request.prompt) for request in requests]
        pending = sequences
        while pending := sorted(pending, key=lambda sequence: len(sequence.tokens)):
            row_count = self.compute_batch_size(pending)
            pending = pending[row_count:] + self.run_batch(pending[:row_count])
        return [sequence.reply for sequence in sequences]

    def compute_batch_size(self, pending: list[Sequence]) -> int:
        """Return how many of `pending`, which is sorted by length, to run together."""
        length = len(pending[0].tokens)
        similar = [sequence for sequence in pending if len(sequence.tokens) <= length + MAX_LENGTH_DIFFERENCE]
        reserved_length = min(max(sequence.max_length for sequence in similar), length + RESERVED_TOKENS)
        return max(min(self.batch_tokens // reserved_length, len(similar)), 1)

    def run_batch(self, batch: list[Sequence]) -> list[Sequence]:
        """Extend `batch`, and return the sequences that were evicted: half of them whenever `batch_tokens` is full."""
        length, evicted = len(batch[0].tokens), list[Sequence]()
        cache = self.prefill_duplicates([sequence.tokens[: length - 1] for sequence in batch])
        while True:
            length, cache = self.extend_until_first_end(batch, length, cache)
            indices = [index for index, sequence in enumerate(batch) if not self.has_ended(sequence)]
            if len(indices) > 1 and len(indices) * (length + 1) > self.batch_tokens:
                evicted += [batch[index] for index in indices[len(indices) // 2 :]]
                indices = indices[: len(indices) // 2]
            if not (batch := [batch[index] for index in indices]):
                return evicted
            cache.reorder_cache(torch.tensor(indices, device=self.model.device))

    def prefill_duplicates(self, prefixes: list[list[int]]) -> Cache | None:
        """Return the cache for `prefixes`, computing equal ones once, as for a puzzle's samples. None if all differ."""
        distinct, indices = np.unique(prefixes, axis=0, return_inverse=True)
        if len(distinct) == len(prefixes) or not distinct.size:
            return None
        input_ids = torch.tensor(distinct, device=self.model.device)
        cache = self.model.generate(input_ids, max_new_tokens=1, return_dict_in_generate=True).cache
        cache.reorder_cache(input_ids.new_tensor(indices))
        return cache

    def extend_until_first_end(self, batch: list[Sequence], length: int, cache: Cache | None) -> tuple[int, Cache]:
        """Extend `batch` from `length` until a sequence ends or `batch_tokens` is full. Return the length and cache."""
        input_ids = torch.tensor([sequence.tokens[:length] for sequence in batch], device=self.model.device)
        stop_token_ids = input_ids.new_tensor(sorted(self.stop_token_ids))
        known_lengths = input_ids.new_tensor([len(sequence.tokens) for sequence in batch])
        max_length = min(sequence.max_length for sequence in batch)
        if len(batch) > 1:
            max_length = min(max_length, max(self.batch_tokens // len(batch), length + 1))

        def has_any_stopped(token_ids: Tensor, *_: object, **__: object) -> Tensor:
            has_stopped = torch.isin(token_ids[:, -1], stop_token_ids) & (token_ids.shape[1] > known_lengths)
            return has_stopped.any().expand(len(batch))

        output = self.model.generate(
            input_ids,
            max_new_tokens=max_length - length,
            logits_processor=[TokenSelector(batch, self.temperature, input_ids.device)],
            stopping_criteria=[has_any_stopped],
            return_dict_in_generate=True,
            **{} if cache is None else {"cache": cache},
        )
        for sequence, tokens in zip(batch, output.sequences.tolist(), strict=True):
            sequence.tokens = max(sequence.tokens, tokens, key=len)
        return output.sequences.shape[1], output.cache

    def has_ended(self, sequence: Sequence) -> bool:
        has_stopped = bool(sequence.reply) and sequence.tokens[-1] in self.stop_token_ids
        return has_stopped or len(sequence.tokens) == sequence.max_length
