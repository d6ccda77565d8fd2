"""Timeouts and retries for calls to the Hub client.

The client sets no timeout on API requests, retries only some of them, and sleeps for as long as a server asks. During
a call, event hooks on the client's HTTP session therefore set the timeout and raise TransientError. The client's retry
loops do not catch that type, so the limits here are the only ones. The user's session is otherwise unchanged.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # a lazy export

DEFAULT_TIMEOUT_SECONDS = 30
MAX_TIMEOUT_SECONDS = 86_400
MAX_RETRY_DELAY_SECONDS = 60
MAX_ATTEMPTS_AFTER_STATUS = 6  # five maximal delays span the Hub's rate-limit window of 5 minutes
MAX_ATTEMPTS_AFTER_CONNECTION_FAILURE = 3

EVENT_HOOKS_LOCK = threading.Lock()


class TransientError(Exception):
    """Wraps a `cause` that may not recur. It is an attribute because the connection pool clears `__cause__`."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(cause)
        self.cause = cause
        self.response: httpx.Response | None = getattr(cause, "response", None)  # None if the connection failed


def call_hub[Result](function: Callable[[], Result]) -> Result:
    """Call `function`, which must be idempotent, with a timeout on each request. Retry it after a TransientError."""
    timeout, attempt = get_timeout(), 1
    while True:
        try:
            with install_event_hooks(timeout):
                return function()
        except TransientError as error:
            has_response = error.response is not None
            if attempt >= (MAX_ATTEMPTS_AFTER_STATUS if has_response else MAX_ATTEMPTS_AFTER_CONNECTION_FAILURE):
                raise
            time.sleep(compute_retry_delay(error.response, attempt))
        attempt += 1


def get_timeout() -> float:
    """Return the seconds that a connection may be idle. The duration of a transfer is not limited."""
    value = os.environ.get("SDLM_HUB_TIMEOUT") or DEFAULT_TIMEOUT_SECONDS
    with suppress(ValueError):
        if 0 < float(value) <= MAX_TIMEOUT_SECONDS:
            return float(value)
    raise InputError(f"SDLM_HUB_TIMEOUT must be above 0 and at most {MAX_TIMEOUT_SECONDS} seconds, not {value!r}.")


def compute_retry_delay(response: httpx.Response | None, attempt: int) -> float:
    requested_delay = None if response is None else parse_requested_delay(response.headers)
    delay = 2.0 ** (attempt - 1) if requested_delay is None else requested_delay
    return min(max(delay, 0), MAX_RETRY_DELAY_SECONDS)


def parse_requested_delay(headers: httpx.Headers) -> float | None:
    """Return the seconds to wait according to Retry-After (seconds or a date) or to the Hub's RateLimit header."""
    from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]  # a lazy export

    retry_after = headers.get("Retry-After", "")
    with suppress(ValueError):
        if retry_after.isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    rate_limit = parse_ratelimit_headers(headers)
    return rate_limit.reset_in_seconds + 1 if rate_limit and rate_limit.remaining == 0 else None


@contextmanager
def install_event_hooks(timeout: float) -> Iterator[None]:
    """Other threads may be iterating over the hook lists, so they are replaced and not mutated."""
    from huggingface_hub import get_session

    event_hooks = get_session().event_hooks
    added_hooks = {"request": partial(configure_request, timeout), "response": partial(raise_on_transient_status)}
    with EVENT_HOOKS_LOCK:
        for event, added_hook in added_hooks.items():
            event_hooks[event] = [*event_hooks[event], added_hook]
    try:
        yield
    finally:
        with EVENT_HOOKS_LOCK:
            for event, added_hook in added_hooks.items():
                event_hooks[event] = [hook for hook in event_hooks[event] if hook is not added_hook]


def configure_request(timeout: float, request: httpx.Request) -> None:
    request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), timeout)
    request.extensions["trace"] = raise_on_connection_failure


def raise_on_transient_status(response: httpx.Response) -> None:
    from huggingface_hub import hf_raise_for_status
    from huggingface_hub.errors import HfHubHTTPError

    if response.status_code in (408, 429) or response.is_server_error:
        response.read()
        try:
            hf_raise_for_status(response)
        except HfHubHTTPError as error:
            raise TransientError(error) from error


def raise_on_connection_failure(event: str, details: dict[str, Any]) -> None:
    """The `trace` callback. If the client saw a connect error, it would replace the session and lose the hooks."""
    error = details.get("exception")
    if not isinstance(error, Exception) or ".receive_response_body." in event:
        return  # the client resumes a download at its offset, and stops after 5 retries without progress
    if ".send_request_" in event and not is_timeout(error):
        return  # a server that rejects a request early still sends a response with the reason
    raise TransientError(error)


def is_timeout(error: BaseException | None) -> bool:
    """Return whether `error` or an exception in its chain is a socket timeout."""
    return error is not None and (isinstance(error, TimeoutError) or is_timeout(error.__cause__ or error.__context__))
