"""Byte streams over input files, with decompression and size limits."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from xopen import xopen

from . import limits
from .errors import InputError

BLOCK_BYTES = 4 << 20


@dataclass
class Stream:
    """A decompressed file. Reading raises ValueError as soon as it exceeds `limit` or the expansion limit."""

    raw_file: BinaryIO
    decompressed_file: BinaryIO  # is `raw_file` if that is not compressed
    limit: limits.Limit
    bytes_read: int = 0

    def read(self, size: int) -> bytes:
        chunk = self.decompressed_file.read(size)
        self.bytes_read += len(chunk)
        self.limit.check_amount(self.bytes_read)
        if self.raw_file.seekable():  # a pipe has no position
            limits.compute_expansion_limit(self.raw_file.tell()).check_amount(self.bytes_read)
        return chunk

    def iter_chunks(self) -> Iterator[bytes]:
        return iter(lambda: self.read(BLOCK_BYTES), b"")


@contextmanager
def open_stream(path: Path, name: str, limit: limits.Limit = limits.FILE) -> Iterator[Stream]:
    """Open `path`, or standard input for `-`. Error messages refer to it as `name`."""
    with (
        translate_read_errors(name),
        nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as raw_file,
    ):
        limit.check_amount(path.stat().st_size if path.is_file() else 0)
        compression: Literal["xz"] | None = "xz" if path.suffix.lower() == ".lzma" else None  # it has no magic number
        with xopen(raw_file, "rb", threads=0, format=compression) as decompressed_file:
            yield Stream(raw_file, decompressed_file, limit)


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert any error from reading a file to an InputError that refers to the file as `name`."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except FileNotFoundError as error:
        raise InputError(f"{name} does not exist.") from error
    except MemoryError:
        raise
    except Exception as error:  # each decompressor and parser has its own exception types
        raise InputError(f"{name} cannot be read: {str(error).rstrip('.')}.") from error
