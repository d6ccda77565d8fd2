"""What the transformers and vLLM backends share: from conversations to token ids, and from token ids to replies."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sdlm.errors import InputError
from sdlm.puzzles.extraction import REASONING_TAG

from ...models.chat import format_conversations
from .policy import Reply
from .prompts import Conversation

if TYPE_CHECKING:
    from transformers import TokenizersBackend

TRAILING_REASONING_TAG = re.compile(REASONING_TAG.pattern + r"\s*\Z", REASONING_TAG.flags)


class Request(NamedTuple):
    prompt: list[int]
    max_tokens: int
    seed: int


type TokenGenerator = Callable[[list[Request]], list[list[int]]]  # each request's new tokens, with its stop token


@dataclass(frozen=True)
class LocalBackend:
    tokenizer: TokenizersBackend
    stop_token_ids: frozenset[int]
    max_tokens: int
    context_length: int
    generate_tokens: TokenGenerator

    def generate_replies(self, conversations: list[Conversation], seeds: list[int]) -> list[Reply]:
        texts = [apply_chat_template(self.tokenizer, conversation) for conversation in conversations]
        prompts = [encode_prompt(self.tokenizer, text, self.context_length) for text in texts]
        requests = [
            Request(prompt, min(self.max_tokens, self.context_length - len(prompt)), seed)
            for prompt, seed in zip(prompts, seeds, strict=True)
        ]
        return list(map(self.decode_reply, texts, self.generate_tokens(requests), strict=True))

    def decode_reply(self, prompt_text: str, tokens: list[int]) -> Reply:
        """Return the text of `tokens` without the stop token. If `prompt_text` ends with `<think>`, prepend that.

        Without that tag, a grid in reasoning that was truncated would be extracted as the answer.
        """
        has_stopped = tokens[-1] in self.stop_token_ids
        text = self.tokenizer.backend_tokenizer.decode(tokens[:-1] if has_stopped else tokens, False)
        tag = TRAILING_REASONING_TAG.search(prompt_text)
        return Reply(tag[0] + text if tag and not tag[1] else text, len(tokens), is_truncated=not has_stopped)


def apply_chat_template(tokenizer: TokenizersBackend, conversation: Conversation) -> str:
    """Return the text of `conversation`. Unlike for a cell, the template's own default decides whether it reasons."""
    try:
        return format_conversations(tokenizer, [conversation])[0]
    except Exception as error:
        raise InputError(f"The model's chat template rejects the prompt ({error}). Pass another --prompt.") from error


def encode_prompt(tokenizer: TokenizersBackend, text: str, context_length: int) -> list[int]:
    """Return the token ids of `text`. Raise InputError if they leave none of `context_length` for a reply."""
    # A chat template adds the BOS token itself.
    prompt: list[int] = tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template, verbose=False)
    if len(prompt) >= context_length:
        raise InputError(
            f"A prompt of {len(prompt):,} tokens and its reply do not fit the model's context of {context_length:,}. "
            "Shorten the template."
        )
    return prompt
