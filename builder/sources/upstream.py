"""`fetch`: downloads the pinned revision of the upstream dataset."""

import shutil
import tomllib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sdlm import metadata
from sdlm.console import show_progress
from sdlm.errors import InputError
from sdlm.hub import translate_hub_errors
from sdlm.hub_retries import call_hub
from sdlm.keywords import reject_unknown_keywords
from sdlm.puzzles import read_rows

STAGING_DIRECTORY = ".sdlm-fetching"  # receives the downloads; while it exists, its parent is incomplete


@dataclass(frozen=True)
class Upstream:
    repository: str
    revision: str
    rows: dict[str, int]  # row count by file name


UPSTREAM = Upstream(**tomllib.loads((metadata.DIRECTORY / "upstream.toml").read_text("utf-8")))


@reject_unknown_keywords
def fetch(output_dir: str | Path = "raw", upstream: Upstream = UPSTREAM) -> Path:
    """Download the files of `upstream` that `output_dir` lacks, and return `output_dir`.

    An existing file must have upstream's checksum, and is never replaced. An interrupted download resumes.
    """
    output_directory = Path(output_dir)
    staging_directory = output_directory / STAGING_DIRECTORY
    missing_names = [name for name in upstream.rows if not (output_directory / name).exists()]
    if len(missing_names) < len(upstream.rows):
        check_existing_files(output_directory, upstream)
    with show_progress("Fetching", len(missing_names)) as advance:
        for name in missing_names:
            download_file(name, output_directory, upstream)
            advance(1)
    if staging_directory.exists():
        shutil.rmtree(staging_directory)
    return output_directory


def check_existing_files(directory: Path, upstream: Upstream) -> None:
    """Raise InputError if a file in `directory` has the name of one of `upstream`'s files but another checksum."""
    from huggingface_hub import HfApi

    verify_checksums = partial(HfApi().verify_repo_checksums, repo_type="dataset", revision=upstream.revision)
    with translate_hub_errors(f"compare {directory} with {upstream.repository}", "Run `sdlm fetch` again."):
        mismatches = call_hub(partial(verify_checksums, upstream.repository, local_dir=directory)).mismatches
    if names := [mismatch["path"] for mismatch in mismatches if mismatch["path"] in upstream.rows]:
        raise InputError(
            f"{directory} has files whose checksums differ from upstream's: {', '.join(names)}. Move them out of "
            f"{directory}, and run `sdlm fetch` again."
        )


def download_file(name: str, output_directory: Path, upstream: Upstream) -> None:
    """Download `name` to the staging directory, and move it to `output_directory` if its row count is correct."""
    from huggingface_hub import hf_hub_download

    staging_directory = output_directory / STAGING_DIRECTORY
    staging_directory.mkdir(parents=True, exist_ok=True)
    download = partial(hf_hub_download, repo_type="dataset", revision=upstream.revision, local_dir=staging_directory)
    with translate_hub_errors(f"download {name} from {upstream.repository}", "Run `sdlm fetch` again to resume."):
        call_hub(partial(download, upstream.repository, name))
    staged_path = staging_directory / name
    try:
        check_row_count(staged_path, upstream.rows[name])
        (output_directory / name).parent.mkdir(exist_ok=True)
        staged_path.rename(output_directory / name)
    finally:
        staged_path.unlink(missing_ok=True)


def check_row_count(path: Path, expected_count: int) -> None:
    row_count = sum(map(len, read_rows(path)))
    if row_count != expected_count:
        raise InputError(
            f"{path} has {row_count:,} rows, but {expected_count:,} were expected. Run `sdlm fetch` to download it "
            "again."
        )
