"""Writes, flushes and hashes a release's files on a background thread, and publishes the directory atomically."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sdlm.atomic import sync_file, write_directory_atomically, write_json
from sdlm.release import MANIFEST, hash_file

from .overwrite import FileStats, check_replaceable, stat_files
from .records import FileRecord, Manifest


class ReleaseWriter:
    """Adds files to `directory` through `executor`. File names are `/`-separated paths relative to `directory`."""

    def __init__(self, directory: Path, executor: Executor) -> None:
        self.directory, self.executor = directory, executor
        self.file_records: dict[str, Future[FileRecord]] = {}

    def add_file(self, name: str, write_content: Callable[[Path], object]) -> None:
        self.file_records[name] = self.executor.submit(write_and_hash, self.directory / name, write_content)

    def add_existing_files(self, names: Iterable[str]) -> None:
        for name in names:
            self.add_file(name, lambda _: None)

    def add_texts(self, texts_by_name: dict[str, str]) -> None:
        for name, text in texts_by_name.items():
            self.add_file(name, partial(Path.write_bytes, data=text.encode()))

    def write_manifest(self, manifest: Manifest) -> Manifest:
        """Wait for every added file, then write and return `manifest` with their sizes and hashes."""
        manifest = manifest | {"files": {name: self.file_records[name].result() for name in sorted(self.file_records)}}
        write_json(self.directory / MANIFEST, manifest)
        return manifest


@contextmanager
def open_release_writer(output_directory: Path, checked_stats: FileStats) -> Iterator[ReleaseWriter]:
    """Yield a writer for a temporary directory that replaces `output_directory` if the block succeeds.

    `checked_stats` is the result of `check_replaceable`, which is repeated if any file has changed since.
    """
    with write_directory_atomically(output_directory) as temporary_directory:
        executor = ThreadPoolExecutor(1)
        try:
            yield ReleaseWriter(temporary_directory, executor)
        finally:
            executor.shutdown(cancel_futures=True)
        if stat_files(output_directory) != checked_stats:
            check_replaceable(output_directory)


def write_and_hash(path: Path, write_content: Callable[[Path], object]) -> FileRecord:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_content(path)
    sync_file(path)
    return {"bytes": path.stat().st_size, "sha256": hash_file(path)}
