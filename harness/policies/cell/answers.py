"""The answer format: its serializer, its strict parser, and the grammar for constrained decoding."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...api.policy import UNPARSABLE

if TYPE_CHECKING:
    from transformers import TokenizersBackend

MAX_ANSWER_TOKENS = 24
FULL_DIGIT_SET = 0b111111111
ANSWER_PREFIX = '{"values":['
ANSWER_PATTERN = re.compile(r' \{ "values" : \[ ((?:[1-9] (?:, [1-9] )*)?)\] \} '.replace(" ", r"[ \t\r\n]*"))
CONTINUATION_PATTERN = re.compile(r"(?:[1-9],)*[1-9]?|(?:[1-9](?:,[1-9])*)?\]\}?")  # what can follow ANSWER_PREFIX


def format_answer(digit_set: int) -> str:
    return ANSWER_PREFIX + ",".join(str(digit) for digit in range(1, 10) if digit_set >> (digit - 1) & 1) + "]}"


def parse_answer(text: str) -> int:
    """Return the digit set in `text`, a JSON object whose only key `values` has distinct digits, or UNPARSABLE."""
    if not (match := ANSWER_PATTERN.fullmatch(text)):
        return UNPARSABLE
    digits = re.findall("[1-9]", match[1])
    return sum(1 << (int(digit) - 1) for digit in digits) if len(set(digits)) == len(digits) else UNPARSABLE


def is_valid_continuation(text: str) -> bool:
    """Return whether `text`, which follows ANSWER_PREFIX, can be completed to a valid answer without whitespace."""
    digits = re.findall("[1-9]", text)
    return bool(CONTINUATION_PATTERN.fullmatch(text)) and len(set(digits)) == len(digits) and text.count(",") < 9


class Automaton(NamedTuple):
    """A grammar as a table, for decoding on a device. The initial state is 0."""

    token_ids: NDArray[np.int64]  # in ascending order
    transitions: NDArray[np.int64]  # the next state for each state and each of `token_ids`; -1 if it is not allowed


class Grammar:
    """Lists the tokens that keep an answer well formed and free of whitespace. Both backends use it."""

    def __init__(self, tokenizer: TokenizersBackend, stop_token_ids: frozenset[int]) -> None:
        texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        alphabet = set(format_answer(FULL_DIGIT_SET))
        self.token_texts: dict[int, str] = {
            token: text for token, text in enumerate(texts) if text and set(text) <= alphabet
        }
        # ANSWER_PREFIX must have its canonical tokenization: one token per character would leave none for the digits.
        self.canonical_answers = [
            tokenizer.encode(format_answer(digit_set), add_special_tokens=False)
            for digit_set in range(FULL_DIGIT_SET + 1)
        ]
        self.continuation_texts = {
            token: text for token, text in self.token_texts.items() if set(text) <= set("123456789,]}")
        }
        self.stop_token_ids = sorted(stop_token_ids)
        self.allowed_by_text: dict[str, list[int]] = {}

    def decode_tokens(self, answer: list[int]) -> str:
        return "".join(self.token_texts[token] for token in answer)

    def get_allowed_tokens(self, answer: list[int]) -> list[int]:
        """Return the tokens that may follow the partial `answer`: the stop tokens once it is complete."""
        text = self.decode_tokens(answer)
        if text not in self.allowed_by_text:
            self.allowed_by_text[text] = sorted(self.find_next_tokens(answer, text))
        return self.allowed_by_text[text] or self.stop_token_ids

    def find_next_tokens(self, answer: list[int], text: str) -> set[int]:
        if len(text) < len(ANSWER_PREFIX):
            return {tokens[len(answer)] for tokens in self.canonical_answers if tokens[: len(answer)] == answer}
        continuation = text.removeprefix(ANSWER_PREFIX)
        return {
            token for token, piece in self.continuation_texts.items() if is_valid_continuation(continuation + piece)
        }

    @cached_property
    def automaton(self) -> Automaton:
        """Answers with the same characters, apart from the order of their digits, are one state."""
        answers: list[list[int]] = [[]]  # one for each state
        states, edges = {"": 0}, []
        for state, answer in enumerate(answers):  # a breadth-first search: `answers` grows
            for token in self.get_allowed_tokens(answer):
                next_answer = answer if token in self.stop_token_ids else [*answer, token]
                next_state = states.setdefault("".join(sorted(self.decode_tokens(next_answer))), len(states))
                if next_state == len(answers):
                    answers.append(next_answer)
                edges.append((state, token, next_state))
        sources, tokens, targets = np.array(edges).T
        token_ids, columns = np.unique(tokens, return_inverse=True)
        transitions = np.full((len(states), len(token_ids)), -1)
        transitions[sources, columns] = targets
        return Automaton(token_ids, transitions)


@dataclass(frozen=True)
class Decoding:
    latent_steps: int
    stop_token_ids: frozenset[int]  # a stop token is kept as the answer's last token
    grammar: Grammar | None = None
    max_tokens: int = MAX_ANSWER_TOKENS

    def is_finished(self, answer: list[int]) -> bool:
        return len(answer) == self.max_tokens or answer[-1] in self.stop_token_ids
