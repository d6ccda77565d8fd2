"""Trains a selector to imitate lookahead, or to predict the user's labels."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.sudoku.rng import Keys, derive_keys

from ...api.options import RuntimeConfig
from ...datasets.dataset import Dataset
from ...models.runtime import Runtime, upload_array
from ...policies.selector.backends import create_transformers_backend
from ...policies.selector.network import SelectorNetwork
from ...policies.selector.neural import NeuralSelector
from ...policies.selector.source import SelectorSource
from ...policies.selector.tokenization import StateTokenizer, TokenizedState
from ...tasks.selector import SelectorTask
from ..config import SelectorSettings
from ..history import ValidationScores
from ..loop import Phase, StepInputs, Update
from ..validation import extract_score, score_policy
from .data import TrainingFormulas
from .initialization import ModelSource, load_initial_model

MAX_SAMPLING_ATTEMPTS = 1000  # for one usable state


class TokenizedExample(NamedTuple):
    state: TokenizedState
    is_target: NDArray[np.bool_]
    skipped_count: int  # states that were sampled before this one, and whose targets did not fit the model's input


def compute_selection_loss(network: SelectorNetwork, examples: list[TokenizedExample]) -> torch.Tensor:
    """Return the mean of -log P(any target), with a softmax over the variables that are in the model's input."""
    logits = network([example.state.token_ids for example in examples])
    is_excluded = np.ones((2, *logits.shape), np.bool_)  # from the input's variables, and from the targets
    for row, (state, is_target, _) in enumerate(examples):
        is_excluded[0, row, state.class_ids] = is_excluded[1, row, state.class_ids[is_target]] = False
    is_excluded[:, :, 0] = True  # the class of a variable that truncation removed
    log_normalizers, log_targets = torch.where(upload_array(is_excluded, logits.device), -torch.inf, logits).logsumexp(
        2
    )
    return torch.mean(log_normalizers - log_targets)


class SelectorTrainer:
    def __init__(
        self,
        settings: SelectorSettings,
        source: ModelSource,
        formulas: TrainingFormulas,
        validation: Dataset,
        step_count: int,
        device: str,
    ) -> None:
        self.formulas, self.validation = formulas, validation
        network, tokenizer = load_initial_model(source, settings)
        self.network = network.to(device)
        self.model: torch.nn.Module = self.network
        max_length = min(settings.max_length, network.backbone.config.max_position_embeddings)
        format_settings = source.get_format_settings() if isinstance(source, SelectorSource) else {}
        self.state_tokenizer = StateTokenizer(tokenizer, network.head.head.out_features, max_length, **format_settings)
        self.runtime = Runtime.from_config(RuntimeConfig(backend="transformers", device=device))
        policy_settings = {"max_length": max_length, **format_settings}
        self.phases = [Phase("selector", step_count, settings.learning_rate, self.generate_updates, policy_settings)]

    def sample_tokenized_example(self, key: Keys) -> TokenizedExample:
        """Sample states until one has a target in the model's input, and return that one."""
        skipped_count = 0
        for attempt in range(MAX_SAMPLING_ATTEMPTS):
            if example := self.formulas.sample_example(derive_keys(key, f"attempt {attempt}")):
                (tokenized_state,) = self.state_tokenizer.tokenize_states([example.state])
                if tokenized_state and tokenized_state.class_ids[example.is_target].any():
                    return TokenizedExample(tokenized_state, example.is_target, skipped_count)
                skipped_count += 1
        if skipped_count:
            raise InputError(
                f"The training states exceed --max-length or the limit of {self.state_tokenizer.class_count - 1} "
                "variables. Raise --max-length, or use other --data."
            )
        raise InputError("No training row has a decision left after propagation. Use other --data.")

    def generate_updates(self, inputs: StepInputs) -> Iterator[Update]:
        self.model.train()
        batches = [[self.sample_tokenized_example(key) for key in keys[:, None]] for keys in inputs.batch_keys]
        skipped_count = sum(example.skipped_count for batch in batches for example in batch)
        loss_functions = [partial(compute_selection_loss, self.network, batch) for batch in batches]
        yield Update(loss_functions, {"skipped": skipped_count})

    def compute_validation_scores(self) -> ValidationScores:
        backend = create_transformers_backend(self.network, self.runtime)
        selector = NeuralSelector(self.state_tokenizer, backend)
        task = SelectorTask(depth=0, budget=0, input_kind=self.validation.input_kind)
        overall = score_policy(task, selector, self.validation.table)["overall"]
        if overall["agreement"] is None:
            raise InputError("No validation row has a decision left after propagation. Raise --validation-rows.")
        return {metric: extract_score(overall, metric) for metric in ("agreement", "chance")}

    def export_model(self, directory: Path) -> None:
        self.network.save_checkpoint(directory, self.state_tokenizer.tokenizer)
