"""The body of a chat completion response. The official client does not validate it."""

from typing import Annotated

import msgspec

from .policy import Reply

# Any other reason, such as `error` or vLLM's `abort`, means that the server failed, and not the model.
TRUNCATION_REASONS = ("length", "max_tokens", "model_length")
STOP_REASONS = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "content_filter", "tool_calls")


class ContentPart(msgspec.Struct):
    type: str
    text: str = ""


class ChatMessage(msgspec.Struct):
    content: str | list[ContentPart] | None = None
    refusal: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content if part.type == "text")
        return self.content or self.refusal or ""


class Choice(msgspec.Struct):
    message: ChatMessage
    finish_reason: str


class Usage(msgspec.Struct):
    completion_tokens: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] | None = None


class Completion(msgspec.Struct):
    choices: Annotated[list[Choice], msgspec.Meta(min_length=1)]
    model: str | None = None
    usage: Usage | None = None


def parse_completion(body: str, requires_token_count: bool) -> tuple[Reply, str | None]:
    """Return the reply in `body` and the model that wrote it. Raise ValueError unless the model did reply."""
    completion = msgspec.json.decode(body, type=Completion)
    text, reason = completion.choices[0].message.text, completion.choices[0].finish_reason
    token_count = completion.usage.completion_tokens if completion.usage else None
    if reason not in TRUNCATION_REASONS + STOP_REASONS:
        raise ValueError(f"its finish_reason is {reason!r}")
    if reason == "stop" and not (text or token_count):
        raise ValueError("it has no text and no generated tokens")
    if requires_token_count and token_count is None:
        raise ValueError("it has no usage.completion_tokens")
    return Reply(text, token_count, reason in TRUNCATION_REASONS), completion.model
