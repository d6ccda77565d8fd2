"""From a state to a model's input. Training and both backends get their token ids here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...sat.dimacs import COMMENT_PATTERN, HEADER_PATTERN, parse_dimacs
from ...sat.states import State

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

CLAUSE_END_PATTERN = re.compile(r"(?<!\S)0(?!\S)")


class FormattedState(NamedTuple):
    text: str
    class_ids: NDArray[np.int32]  # for each of the state's variables, its number in `text`


class TokenizedState(NamedTuple):
    token_ids: list[int]
    class_ids: NDArray[np.int32]  # as in FormattedState, but 0 for a variable that truncation removed
    is_truncated: bool


@dataclass(frozen=True)
class StateTokenizer:
    tokenizer: PreTrainedTokenizerBase
    class_count: int  # of the head; class 0 is not a variable
    max_length: int
    keep_numbers: bool = False
    final_newline: bool = False  # after the last clause, where it becomes the token that the model pools

    def tokenize_states(self, states: Sequence[State]) -> list[TokenizedState | None]:
        """Return the input for each of `states`, or None if it has no variable, too many, or no clause that fits."""
        formatted_states = {state: formatted for state in states if (formatted := self.format_state(state))}
        texts = [formatted.text for formatted in formatted_states.values()]
        sequences = self.tokenizer(texts, verbose=False)["input_ids"] if texts else []
        tokenized_states = {
            state: self.truncate_state(formatted, token_ids)
            for (state, formatted), token_ids in zip(formatted_states.items(), sequences, strict=True)
        }
        return [tokenized_states.get(state) for state in states]

    def format_state(self, state: State) -> FormattedState | None:
        """Return the DIMACS text of `state`, or None unless it has variables and the head has a class for each."""
        if not 0 < len(state.variables) < self.class_count:
            return None
        original_numbers_fit = state.variables[-1] < self.class_count
        if state.text is not None:
            return FormattedState(state.text, state.variables) if original_numbers_fit else None
        keep_numbers = self.keep_numbers and original_numbers_fit
        class_ids = state.variables if keep_numbers else np.arange(1, len(state.variables) + 1, dtype=np.int32)
        return FormattedState(self.terminate_text(state.to_formula(keep_numbers).format_dimacs()), class_ids)

    def terminate_text(self, text: str) -> str:
        return text + "\n" if self.final_newline else text

    def truncate_state(self, formatted: FormattedState, token_ids: list[int]) -> TokenizedState | None:
        """Return the unchanged header and as many whole clauses as fit in `max_length`, or None if none fits.

        `token_ids` are those of the whole text.
        """
        text, class_ids = formatted
        if len(token_ids) <= self.max_length:
            return TokenizedState(token_ids, class_ids, is_truncated=False)
        token_spans = self.tokenizer(text, return_offsets_mapping=True, verbose=False)["offset_mapping"]
        max_offset = max(end for _, end in token_spans[: self.max_length])
        for end in reversed([end for end in find_clause_ends(text) if end <= max_offset]):
            # Tokens can merge differently at the new end, so the prefix is tokenized again.
            token_ids = self.tokenizer(self.terminate_text(text[:end]), verbose=False)["input_ids"]
            if len(token_ids) <= self.max_length:
                is_kept = np.isin(class_ids, parse_dimacs(text[:end], "A state")[0].list_variables())
                kept_class_ids = np.where(is_kept, class_ids, 0)
                return TokenizedState(token_ids, kept_class_ids, is_truncated=True) if is_kept.any() else None
        return None


def find_clause_ends(text: str) -> list[int]:
    """Return the offset in the DIMACS `text` just after each clause's terminating 0."""
    uncommented_text = COMMENT_PATTERN.sub(lambda comment: " " * len(comment[0]), text.replace("\r", "\n"))
    header = HEADER_PATTERN.match(uncommented_text)
    assert header
    return [terminator.end() for terminator in CLAUSE_END_PATTERN.finditer(uncommented_text, header.end())]
