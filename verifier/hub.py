"""Download of a release from the Hub, with a timeout and retries on every request."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import httpx2
from huggingface_hub import get_session, snapshot_download

from .errors import CannotVerify

TIMEOUT_SECONDS = 30.0  # without a connection or a byte of the response
RETRY_DELAYS_SECONDS = (1.0, 2.0, 4.0, 8.0)
MAX_RETRY_DELAY_SECONDS = 300  # the Hub's rate limit window

_session_lock = Lock()


class HubRequestError(Exception):
    """A request has failed for good. The Hub client does not catch this to retry, or to serve a stale snapshot."""


def download_dataset(dataset_id: str) -> Path:
    """Return the directory of the current snapshot of `dataset_id` in the Hub client's cache."""
    with _session_lock:
        # The session belongs to the whole process, so its configuration is kept and `send` is wrapped only meanwhile.
        session: Any = get_session()
        original_send, session.send = session.send, partial(_send_with_retries, session.send)
        try:
            return Path(snapshot_download(dataset_id, repo_type="dataset"))
        except Exception as error:  # also those of the file system and the Xet client
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise CannotVerify(
                f"{dataset_id} is not a directory, and could not be downloaded from the Hub ({cause}). "
                "Check the name and the connection; for a private dataset, run `hf auth login`."
            ) from error
        finally:
            session.send = original_send


def _send_with_retries(
    send: Callable[..., httpx2.Response], request: httpx2.Request, **options: Any
) -> httpx2.Response:
    """Return the successful response to `request`. Status 429, status 5xx and dropped connections are retried."""
    request.extensions["timeout"] = httpx2.Timeout(TIMEOUT_SECONDS).as_dict()
    for delay in (*RETRY_DELAYS_SECONDS, None):
        server_delay = 0
        try:
            response = send(request, **options)
        except httpx2.TimeoutException as error:
            raise HubRequestError(f"no response from {request.url.host} in {TIMEOUT_SECONDS:g} seconds") from error
        except httpx2.TransportError as error:
            cause, is_transient = str(error), isinstance(error, httpx2.ReadError | httpx2.RemoteProtocolError)
        else:
            if not response.is_error:
                return response
            response.close()
            cause = f"HTTP {response.status_code} {response.reason_phrase}"
            is_transient = response.status_code == 429 or response.is_server_error
            server_delay = _parse_retry_delay(response)
        if delay is None or not is_transient:
            break
        time.sleep(max(delay, min(server_delay, MAX_RETRY_DELAY_SECONDS)))
    raise HubRequestError(cause)


def _parse_retry_delay(response: httpx2.Response) -> int:
    """Return the seconds that `response` asks the client to wait, in `RateLimit` or `Retry-After`, or 0."""
    if match := re.search(r"\br=0;\s*t=([0-9]{1,9})", response.headers.get("RateLimit", "")):
        return int(match[1])
    with suppress(ValueError):  # the header may also be a date
        return int(response.headers.get("Retry-After", "0"))
    return 0
