"""`--shard I/N`: which chunks one of N independent commands runs."""

import re
from typing import NamedTuple

from sdlm.errors import InputError


class Shard(NamedTuple):
    shard_index: int
    shard_count: int

    def owns_chunk(self, chunk_index: int) -> bool:
        return chunk_index % self.shard_count == self.shard_index

    def rotate_for_next_run(self, chunk_count: int) -> Shard:
        """Return the shard for the next run. The round-robin continues, or shard 0 would get every short run."""
        return Shard((self.shard_index - chunk_count) % self.shard_count, self.shard_count)


def parse_shard(text: str | None) -> Shard:
    """Return the shard that `text` names. None is the only shard of one."""
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", "0/1" if text is None else str(text))
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard must be I/N with I from 0 to N - 1, such as 0/4, not {text!r}.")
    return Shard(int(match[1]), int(match[2]))
