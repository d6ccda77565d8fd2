"""How much the verifier reads. Each limit is at least the builder's, so that it accepts whatever the builder makes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str

    def enforce(self, amount: int) -> None:
        if amount > self.most:
            raise self.exceeded()

    def exceeded(self) -> ValueError:
        return ValueError(f"it is over the limit of {self.most:,} {self.unit}")


FILE_BYTES = Limit(2**33, "bytes")
LINE_BYTES = Limit(2**24, "bytes in a line")
DOCUMENT_BYTES = Limit(2**24, "bytes")
FRONT_MATTER = Limit(2**16, "characters of front matter")
ROWS = Limit(100_000_000, "rows")
BAD_ROWS = Limit(1_000_000, "bad rows")
COLUMNS = Limit(4_096, "columns")
NESTING = Limit(64, "levels of nesting")
SPLITS = Limit(64, "splits")


def expansion(stored: int) -> Limit:
    """What a file of `stored` bytes may hold once it is decompressed and decoded."""
    return Limit(min(2**26 + 100 * stored, FILE_BYTES.most), f"bytes when expanded from {stored:,}")


def listing(source_rows: int) -> Limit:
    """The size of the audit or the excluded rows, which can have an entry for each source row."""
    return Limit(DOCUMENT_BYTES.most + 1024 * source_rows, f"bytes for a source of {source_rows:,} rows")
