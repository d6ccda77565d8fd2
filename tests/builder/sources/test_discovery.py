import errno
import os

import pytest

from sdlm.builder import audit
from sdlm.errors import InputError


def test_unreadable_subdirectory_is_an_error_and_not_an_empty_one(source, monkeypatch):
    """Permissions do not restrict root, so the listing itself is made to fail."""
    (source / "private").mkdir()

    def scan_directory(path, original=os.scandir):
        if str(path).endswith("private"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return original(path)

    monkeypatch.setattr(os, "scandir", scan_directory)
    with pytest.raises(InputError, match="private cannot be listed"):
        audit(source)
