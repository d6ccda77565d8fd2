"""Keeps the API key out of options, runs and messages. It is read from the environment wherever it is needed."""

import os
import re

import httpx2

from sdlm.errors import InputError

KEY_VARIABLE = "OPENAI_API_KEY"
MIN_UNIQUE_KEY_LENGTH = 16  # a shorter key, such as `ollama` or `1234`, can occur in a URL or a board by chance


def read_key() -> str:
    """Return the key, or "" if there is none."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{KEY_VARIABLE} has characters that an HTTP header cannot hold. Set it to the key alone.")
    return key


def redact_unique_key(text: str) -> str:
    """Return `text`, which may be JSON, without the key, unless that has under `MIN_UNIQUE_KEY_LENGTH` characters."""
    key = read_key()
    return re.sub(re.escape(key).replace("/", r"\\?/"), "***", text) if len(key) >= MIN_UNIQUE_KEY_LENGTH else text


def redact_key(message: str) -> str:
    """Return the error `message` without the key. A short key is replaced only where it is a whole word."""
    key = read_key()
    return re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "***", redact_unique_key(message)) if key else message


def validate_base_url(base_url: str) -> str:
    """Return `base_url` without a trailing slash. An error never quotes it, since it may hold a credential."""
    if any(character in base_url for character in "@?#") or redact_unique_key(base_url) != base_url:
        raise InputError(
            "--base-url is stored with the run, so it must not have a user name, a password, a query or the key. "
            f"Remove them, and set {KEY_VARIABLE}."
        )
    try:
        url = httpx2.URL(base_url)
        is_valid = url.scheme in ("http", "https") and url.host and (url.port or 0) in range(2**16)
    except httpx2.InvalidURL, UnicodeError:
        is_valid = False
    if not (is_valid and re.fullmatch("[!-~]+", base_url)):
        raise InputError("--base-url must be an http or https URL in ASCII, such as http://localhost:8000/v1.")
    return base_url.rstrip("/")
