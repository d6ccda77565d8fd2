"""The backend for a server with OpenAI's chat completions API. It needs neither torch nor transformers."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import anyio
import openai
from anyio.from_thread import start_blocking_portal

from sdlm.errors import InputError

from .completions import parse_completion
from .credentials import KEY_VARIABLE, read_key, redact_key, redact_unique_key
from .policy import Reply
from .prompts import Conversation
from .reply_store import ReplyStore

CONNECT_TIMEOUT_SECONDS, INVALID_RESPONSE_DELAY_SECONDS = 10.0, 0.5
MAX_CAUSE_LENGTH = 400
PROBE_MESSAGES = [{"role": "user", "content": "Reply with OK."}]
PROBE_MAX_TOKENS, PROBE_MAX_RETRIES = 256, 2
REMEDIES = {  # by HTTP status
    400: "Check --model, --max-tokens and --temperature.",
    401: f"Set {KEY_VARIABLE} to a key for this server.",
    403: f"Set {KEY_VARIABLE} to a key that may use this model.",
    404: "Check --model, and --base-url, which usually ends with /v1.",
    429: "Reduce --concurrency, or check your quota.",
}

type RequestBody = dict[str, Any]


class RequestError(InputError):
    """A request that failed after its retries. It holds neither the key nor the client's exception, which has it."""


@dataclass(frozen=True)
class Server:
    """The validated options of the backend. The key is not among them, since a spec is pickled and printed."""

    base_url: str
    model: str
    model_version: str | None
    concurrency: int
    timeout: float
    retries: int


class OpenAiBackend:
    """The event loop runs in a thread of its own, so that this works in a notebook and Ctrl-C cancels the requests."""

    def __init__(self, server: Server, max_tokens: int, temperature: float) -> None:
        """Send one short request, which checks the URL, the key and the parameters before any puzzle is sent."""
        self.server, self.max_tokens, self.temperature = server, max_tokens, temperature
        self.limit_parameter, self.reports_tokens = "max_tokens", False
        with start_blocking_portal() as portal:
            reply, self.served_model = portal.call(self.probe_server)
        self.reports_tokens = reply.token_count is not None  # then every reply must, or their mean would be wrong
        self.store = ReplyStore([server.base_url, server.model_version, self.served_model])

    def create_client(self, max_retries: int) -> openai.AsyncOpenAI:
        """Return a client that sends the key only to the server: it follows no redirect, and proxies only TLS."""
        is_encrypted = urlsplit(self.server.base_url).scheme == "https"
        return openai.AsyncOpenAI(
            base_url=self.server.base_url,
            api_key=read_key() or "EMPTY",  # the client requires one, and a local server ignores it
            timeout=openai.Timeout(self.server.timeout, connect=CONNECT_TIMEOUT_SECONDS),
            max_retries=max_retries,
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False, trust_env=is_encrypted),
        )

    def create_body(self, conversation: Conversation, seed: int, max_tokens: int) -> RequestBody:
        body = {"model": self.server.model, "messages": conversation, "temperature": self.temperature}
        seed_parameter = {"seed": seed >> 33} if self.temperature else {}  # some servers take a signed 32-bit integer
        return body | seed_parameter | {self.limit_parameter: max_tokens}

    async def probe_server(self) -> tuple[Reply, str | None]:
        """Return a short reply and the server's name for the model, and set `limit_parameter`.

        OpenAI's reasoning models reject `max_tokens`, and several other servers ignore its successor without an error.
        """
        async with self.create_client(min(self.server.retries, PROBE_MAX_RETRIES)) as client:
            while True:
                body = self.create_body(PROBE_MESSAGES, 0, min(self.max_tokens, PROBE_MAX_TOKENS))
                try:
                    return await self.send_request(client, body)
                except RequestError as error:
                    if self.limit_parameter != "max_tokens" or "max_completion_tokens" not in str(error):
                        raise
                    self.limit_parameter = "max_completion_tokens"

    def generate_replies(self, conversations: list[Conversation], seeds: list[int]) -> list[Reply]:
        bodies = [self.create_body(*row, self.max_tokens) for row in zip(conversations, seeds, strict=True)]
        replies = list(map(self.store.read_reply, bodies))
        with start_blocking_portal() as portal:
            errors = portal.call(self.request_missing_replies, bodies, replies)
        if errors and isinstance(errors[0], RequestError):
            raise InputError(f"{errors[0]} The replies so far are kept: run the command again to resume.")
        if errors:
            raise errors[0]
        for body in bodies:
            self.store.delete_reply(body)
        return [reply for reply in replies if reply is not None]

    async def request_missing_replies(self, bodies: list[RequestBody], replies: list[Reply | None]) -> list[Exception]:
        """Replace each None in `replies`, and return the errors. After one, only the requests in progress continue."""
        indices, errors = iter([index for index, reply in enumerate(replies) if reply is None]), list[Exception]()

        async def run_worker(client: openai.AsyncOpenAI) -> None:
            try:
                while not errors and (index := next(indices, None)) is not None:
                    replies[index] = await self.request_reply(client, bodies[index])
            except (InputError, OSError) as error:
                errors.append(error)

        async with self.create_client(self.server.retries) as client, anyio.create_task_group() as workers:
            for _ in range(self.server.concurrency):
                workers.start_soon(run_worker, client)
        return errors

    async def request_reply(self, client: openai.AsyncOpenAI, body: RequestBody) -> Reply:
        reply, served_model = await self.send_request(client, body)
        if served_model != self.served_model:
            raise InputError(
                f"The model behind {self.server.model} changed from {self.served_model!r} to {served_model!r}, and one "
                "run cannot mix them. Pass the name of a fixed version as --model."
            )
        reply = reply if self.reports_tokens else reply._replace(token_count=None)
        self.store.write_reply(body, reply)
        return reply

    async def send_request(self, client: openai.AsyncOpenAI, body: RequestBody) -> tuple[Reply, str | None]:
        """Return the reply to `body` and the model's name. The client retries every failure but an invalid response."""
        for attempt in range(client.max_retries + 1):
            await anyio.sleep(attempt * INVALID_RESPONSE_DELAY_SECONDS)
            try:
                response = await client.chat.completions.with_raw_response.create(**body)
            except openai.APIError as error:
                cause, remedy = describe_failure(error)
                break
            text = redact_unique_key(response.content.decode(errors="replace"))
            try:
                return parse_completion(text, self.reports_tokens)
            except ValueError as error:
                cause = f"the response is not a model's reply ({error}): {text}"
                remedy = "Check --base-url and the server's log."
        cause = " ".join(redact_key(cause).split())[:MAX_CAUSE_LENGTH]
        raise RequestError(f"A request to {self.server.base_url} failed: {cause.rstrip('.')}. {remedy}")


def describe_failure(error: openai.APIError) -> tuple[str, str]:
    """Return the cause of `error` and its remedy."""
    if isinstance(error, openai.APITimeoutError):
        return "it timed out", "Increase --timeout, or reduce --concurrency."
    if not isinstance(error, openai.APIStatusError):
        return f"the connection failed ({error.__cause__})", "Check --base-url, and that the server is running."
    if error.response.is_redirect:
        return f"it was redirected with HTTP {error.status_code}", "Pass the final URL as --base-url."
    message = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
    return f"HTTP {error.status_code}: {message}", REMEDIES.get(error.status_code, "Check the server's log.")
