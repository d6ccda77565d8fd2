"""A server's replies to a batch that is not complete yet, so that a failure or a kill does not lose them."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from sdlm.atomic import write_json
from sdlm.directories import get_cache_directory

from ...api.spec import hash_json
from .policy import Reply

MAX_AGE_SECONDS = 7 * 24 * 3600


class ReplyStore:
    """One file for each reply, named by a hash of `identity`, which describes the server's model, and the request."""

    def __init__(self, identity: object) -> None:
        """Also delete the replies of abandoned runs, which are older than `MAX_AGE_SECONDS`."""
        self.identity, self.directory = identity, get_cache_directory() / "replies"
        self.directory.mkdir(parents=True, exist_ok=True)
        for path in self.directory.iterdir():
            with suppress(FileNotFoundError):  # another process deleted it
                if time.time() - path.stat().st_mtime > MAX_AGE_SECONDS:
                    path.unlink()

    def get_path(self, request: dict[str, Any]) -> Path:
        return self.directory / f"{hash_json([self.identity, request])}.json"

    def read_reply(self, request: dict[str, Any]) -> Reply | None:
        try:
            return msgspec.json.decode(self.get_path(request).read_bytes(), type=Reply)
        except FileNotFoundError, msgspec.DecodeError:
            return None

    def write_reply(self, request: dict[str, Any], reply: Reply) -> None:
        write_json(self.get_path(request), reply)

    def delete_reply(self, request: dict[str, Any]) -> None:
        self.get_path(request).unlink(missing_ok=True)
