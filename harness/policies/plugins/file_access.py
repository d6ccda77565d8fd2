"""The data files that a user's policy reads, seen through Python's audit events."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Libraries read these on first use only, or fill them on the first run, so they would make a fingerprint unstable.
SYSTEM_ROOTS = (*map(Path, ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share")), Path(os.__file__).parent)
LIBRARY_DIRECTORY_PREFIXES = (".", "site-packages", "dist-packages", "__pycache__", "torchinductor_")
IGNORED_SUFFIXES = (".py", ".pyc", ".so", ".nbi", ".nbc", ".log")  # code, Numba's cache, and logs


@dataclass
class FileAccess:
    read_paths: set[Path] = field(default_factory=set)
    written_paths: set[Path] = field(default_factory=set)


def select_input_files(paths: set[Path], excluded_roots: set[Path]) -> set[Path]:
    """Return the resolved `paths` that are non-empty data files, and neither among nor under `excluded_roots`."""
    roots = {*SYSTEM_ROOTS, *(root.resolve() for root in excluded_roots)}
    resolved_paths = (path.resolve() for path in paths if is_data_file(path))
    return {path for path in resolved_paths if roots.isdisjoint([path, *path.parents])}


def is_data_file(path: Path) -> bool:
    directories = set(path.parent.parts) - {*Path.cwd().parts, ".."}
    if path.suffix in IGNORED_SUFFIXES or any(name.startswith(LIBRARY_DIRECTORY_PREFIXES) for name in directories):
        return False
    return not path.parent.name.endswith(".egg-info") and path.is_file() and path.stat().st_size > 0


@contextmanager
def record_file_access() -> Iterator[FileAccess]:
    """Yield a record of every path that any thread opens during the block."""
    _active_records.append(access := FileAccess())
    try:
        yield access
    finally:
        _active_records.pop()


def is_importing_library() -> bool:
    """Return whether the audit event comes from a library's import, which reads its files only once in a process."""
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        if frame.f_globals.get("__package__") == __package__:  # where the recording began
            return False
        if frame.f_code.co_name == "<module>":
            return "-packages" in frame.f_code.co_filename
    return False


def handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if _active_records and event == "open" and not isinstance(arguments[0], int) and not is_importing_library():
        path, is_write = Path(os.fsdecode(arguments[0])).absolute(), arguments[2] & (os.O_WRONLY | os.O_RDWR)
        for access in _active_records:
            (access.written_paths if is_write else access.read_paths).add(path)


_active_records: list[FileAccess] = []
sys.addaudithook(handle_audit_event)  # a hook cannot be removed, so there is one for the process
