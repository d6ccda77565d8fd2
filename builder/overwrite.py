"""Checks that an output directory can be replaced without losing a user's files."""

from pathlib import Path

from sdlm.errors import InputError
from sdlm.release import MANIFEST, hash_file, read_manifest

type FileStats = dict[str, tuple[int, int]]  # size and modification time, by relative path


def check_output_directory(directory: Path) -> None:
    """Raise InputError if `directory` cannot be replaced by a rename."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"--output-dir must be a directory, but {directory} is a file.")
    if Path.cwd().resolve().is_relative_to(directory) or directory.is_mount():
        raise InputError(
            f"{directory} cannot be replaced: it is a mount point or contains the working directory. "
            "Pass a subdirectory as --output-dir."
        )


def check_empty(directory: Path) -> None:
    """Raise InputError unless `directory` is absent or empty."""
    check_output_directory(directory)
    if any(directory.glob("*")):
        raise InputError(f"{directory} is not empty. Pass a new or empty directory as --output-dir.")


def check_replaceable(directory: Path) -> FileStats:
    """Raise InputError unless `directory` is absent, empty, or an unmodified release. Return its files' stats."""
    check_output_directory(directory)
    file_stats, manifest = stat_files(directory), read_manifest(directory)
    file_records = manifest["files"] | {MANIFEST: None} if manifest else {}
    for name in sorted(file_stats):
        if Path(name).name == ".DS_Store":  # macOS Finder creates one in any directory that it displays
            continue
        if name not in file_records or (directory / name).is_symlink():
            cause = "which sdlm did not write"
        elif file_records[name] and file_records[name]["sha256"] != hash_file(directory / name):
            cause = "which was modified after sdlm wrote it"
        else:
            continue
        raise InputError(
            f"{directory} contains {name}, {cause}. Move or delete that file, or pass another --output-dir."
        )
    return file_stats


def stat_files(directory: Path) -> FileStats:
    """Return the stats of each file and symbolic link under `directory`."""
    stats = {path: path.lstat() for path in directory.rglob("*") if path.is_symlink() or not path.is_dir()}
    return {path.relative_to(directory).as_posix(): (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}
