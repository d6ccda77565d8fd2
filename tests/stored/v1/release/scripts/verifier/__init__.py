"""Checks a release with code of its own: nothing here is shared with the builder."""

from os import PathLike

from .errors import CannotVerify
from .report import Check, Fault, Report, Status

__all__ = ["CannotVerify", "Check", "Fault", "Report", "Status", "verify"]


def verify(release: str | PathLike[str] = "release") -> Report:
    """Run every check on a release folder or a Hub dataset id.

    What is wrong with a release goes in the report. `CannotVerify` is raised when there is no release to check, its
    format is newer than this verifier, or memory runs out.
    """
    from .folder import locate

    folder = locate(release)

    # Imported late, because NumPy, Numba and Arrow would slow `sdlm --help` and the errors above.
    from .checklist import run_checks
    from .release import Release

    try:
        contents = Release(folder)
        checks = run_checks(contents)
    except MemoryError as error:
        raise CannotVerify(f"There is not enough memory to verify {release}. Use a machine with more.") from error
    return Report(str(release), contents.describe_source(), contents.row_counts(), checks)
