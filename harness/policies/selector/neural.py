"""The selector that scores variables with a model. Importing this module does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError

from ...api.spec import hash_json
from ...api.task import Settings
from ...models.flops import TransformerFlops, try_count_flops
from ...models.prefetch import prefetch_blocks
from ...models.runtime import Runtime
from ...models.vllm_engine import EngineManager
from ...sat.heuristics import VariableScores
from ...sat.states import State
from .config import CubingConfig
from .source import SelectorSource
from .tokenization import StateTokenizer, TokenizedState

if TYPE_CHECKING:
    from .backends import Backend

TOKENIZATION_BLOCK_STATES = 64


@dataclass(frozen=True)
class NeuralSelector:
    state_tokenizer: StateTokenizer
    backend: Backend
    flops: TransformerFlops | None = None

    def __call__(self, states: Sequence[State]) -> list[VariableScores | None]:
        """States are scored in the order of their sizes, so that a block's batches have little padding."""
        ordered_states = sorted(states, key=lambda state: -len(state.variables))
        with prefetch_blocks(self.state_tokenizer.tokenize_states, ordered_states, TOKENIZATION_BLOCK_STATES) as blocks:
            scores = dict(zip(ordered_states, chain.from_iterable(map(self.score_block, blocks)), strict=True))
        return [scores[state] for state in states]

    def score_block(self, tokenized_states: list[TokenizedState | None]) -> list[VariableScores | None]:
        sequences = [tokenized.token_ids for tokenized in tokenized_states if tokenized]
        logits = self.backend(sequences).double().numpy() if sequences else np.empty(0)
        if not np.isfinite(logits).all():
            raise InputError("The model's logits contain NaN or infinity. Try --dtype float32, or another checkpoint.")
        logit_rows = iter(logits)
        return [
            self.gather_scores(tokenized, next(logit_rows)) if tokenized else None for tokenized in tokenized_states
        ]

    def gather_scores(self, tokenized: TokenizedState, logits: NDArray[np.float64]) -> VariableScores:
        """Return each variable's entry in `logits`, or -inf if truncation removed it from the input."""
        scores = np.where(tokenized.class_ids, logits[tokenized.class_ids], -np.inf)
        token_count = len(tokenized.token_ids)
        flops = self.flops.count_span(0, token_count) if self.flops else 0.0
        return VariableScores(scores, token_count, tokenized.is_truncated, flops)


@dataclass(frozen=True)
class NeuralSelectorSpec:
    source: SelectorSource
    runtime: Runtime
    max_length: int | None
    keep_numbers: bool
    file_settings: Settings

    @classmethod
    def from_config(cls, config: CubingConfig) -> Self:
        runtime, source = Runtime.from_config(config.runtime), SelectorSource.from_name(str(config.model))
        recorded_settings = source.record.settings if source.record else {}
        max_length = config.max_length or source.get_default_max_length()
        keep_numbers = recorded_settings.get("keep_numbers") if config.keep_numbers is None else config.keep_numbers
        return cls(source, runtime, max_length, bool(keep_numbers), source.compute_settings())

    @property
    def settings(self) -> Settings:
        input_settings = {"max_length": self.max_length, "keep_numbers": self.keep_numbers}
        return self.file_settings | input_settings | self.runtime.settings

    def load_selector(self, engines: EngineManager) -> NeuralSelector:
        from transformers.utils.logging import disable_progress_bar

        from .backends import create_transformers_backend, create_vllm_backend, optimize_network
        from .checkpoint import read_checkpoint
        from .network import SelectorNetwork

        disable_progress_bar()
        source, runtime = self.source, self.runtime
        checkpoint = read_checkpoint(source, runtime.trust_remote_code)
        context_length = checkpoint.config.max_position_embeddings
        if (max_length := self.max_length or context_length) > context_length:
            raise InputError(
                f"--max-length {max_length} exceeds the context length of {source.directory}. "
                f"Use at most {context_length}."
            )
        state_tokenizer = StateTokenizer(
            checkpoint.tokenizer, checkpoint.class_count, max_length, self.keep_numbers, source.final_newline
        )
        if runtime.backend == "vllm":
            backend = create_vllm_backend(checkpoint, hash_json(self.file_settings), runtime, max_length, engines)
        else:
            network = SelectorNetwork.from_checkpoint(checkpoint, runtime.dtype)
            backend = create_transformers_backend(network, runtime)
            if runtime.is_cuda:
                optimize_network(network)
        return NeuralSelector(state_tokenizer, backend, try_count_flops(checkpoint.create_empty_backbone))
