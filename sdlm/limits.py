"""Limits on input sizes. See docs/limits.md."""

from typing import NamedTuple


class Limit(NamedTuple):
    maximum: int
    unit: str
    remedy: str

    def check_amount(self, amount: int) -> None:
        """Raise ValueError if `amount` exceeds the limit."""
        if amount > self.maximum:
            raise self.create_error()

    def create_error(self) -> ValueError:
        """Return a ValueError, like a parser's, so that the caller adds the file name in the same way."""
        return ValueError(f"it is over the limit of {self.maximum:,} {self.unit}. {self.remedy}")


FILE = Limit(8 << 30, "bytes", "Split it into several files")
LINE = Limit(16 << 20, "bytes in a line", "Put each row on a separate line")
ROWS = Limit(100_000_000, "rows", "Split it into several files")
BAD_ROWS = Limit(1_000_000, "bad rows", "Check that it is a puzzle file")
COLUMNS = Limit(4096, "columns or distinct keys", "Keep only those that sdlm reads")
FIELDS = Limit(1 << 25, "fields, missing ones included, in 4 MB of it", "Give every row the same columns")
NESTING = Limit(64, "levels of nesting", "Flatten it")
JSON_ARRAY = Limit(1 << 30, "bytes in one JSON array", "Save it as JSON Lines")
JSON_DOCUMENT = Limit(16 << 20, "bytes", "Check that it is the right file")
SETTINGS = Limit(64 << 10, "bytes", "Check that it is the right file")  # a TOML file or a prompt template
FORMULA = Limit(256 << 20, "bytes", "Simplify the formula first")


def compute_expansion_limit(stored_bytes: int) -> Limit:
    """Return the limit on what `stored_bytes` may decompress to. gzip shrinks a puzzle CSV about threefold."""
    return Limit(
        (64 << 20) + 100 * stored_bytes, f"bytes expanded from {stored_bytes:,}", "Save it as uncompressed text"
    )
