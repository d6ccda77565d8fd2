"""Verification of a release. This package shares no code with the builder."""

from os import PathLike

from .errors import CannotVerify
from .keywords import reject_unknown_keywords
from .report import Check, Fault, Report, Status

__all__ = ["CannotVerify", "Check", "Fault", "Report", "Status", "verify"]


@reject_unknown_keywords
def verify(release: str | PathLike[str] = "release") -> Report:
    """Run every check on `release`, a directory or a Hub dataset id, and return the report.

    Faults of the release are reported, not raised. `CannotVerify` is raised if there is no release, it cannot be
    downloaded, its format is newer than this verifier, memory runs out, or a keyword argument is unknown.
    """
    from .directory import locate_release

    directory = locate_release(release)

    # Imported late, because NumPy, Numba and Arrow would slow `sdlm --help` and the errors above.
    from .release import Release
    from .runner import run_checks

    try:
        contents = Release(directory)
        checks = run_checks(contents)
    except MemoryError as error:
        raise CannotVerify(f"Out of memory while verifying {release}. Use a machine with more memory.") from error
    return Report(str(release), contents.describe_source(), contents.count_rows(), checks)
