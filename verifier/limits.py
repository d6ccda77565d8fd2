"""Limits on input size. Each is at least the builder's, so that every release it writes can be verified."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limit:
    maximum: int
    unit: str

    def enforce_on(self, amount: int) -> None:
        """Raise `ValueError` if `amount` exceeds the maximum."""
        if amount > self.maximum:
            raise self.make_error()

    def make_error(self) -> ValueError:
        return ValueError(f"it exceeds the limit of {self.maximum:,} {self.unit}")


MAX_FILE_BYTES = Limit(2**33, "bytes")
MAX_LINE_BYTES = Limit(2**24, "bytes in a line")
MAX_DOCUMENT_BYTES = Limit(2**24, "bytes")
MAX_FRONT_MATTER_LENGTH = Limit(2**16, "characters of front matter")
MAX_ROWS = Limit(100_000_000, "rows")
MAX_BAD_ROWS = Limit(1_000_000, "bad rows")
MAX_COLUMNS = Limit(4_096, "columns")
MAX_NESTING_DEPTH = Limit(64, "levels of nesting")
MAX_SPLITS = Limit(64, "splits")


def compute_expansion_limit(stored_bytes: int) -> Limit:
    """Return the limit on the decompressed and decoded size of a file of `stored_bytes`."""
    return Limit(min(2**26 + 100 * stored_bytes, MAX_FILE_BYTES.maximum), f"bytes when expanded from {stored_bytes:,}")


def compute_audit_limit(source_row_count: int) -> Limit:
    """Return the size limit of audit.json and excluded_rows.jsonl, which can have an entry for each source row."""
    maximum = MAX_DOCUMENT_BYTES.maximum + 1024 * source_row_count
    return Limit(maximum, f"bytes for a source of {source_row_count:,} rows")
