import os
import time
from datetime import timedelta

import pytest

from sdlm.verifier import jit

# Each call of the unmemoized function is equivalent to the first call in a new process.
prepare_cache_directory = jit._prepare_cache_directory.__wrapped__


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "verifier"


def set_age(directory, days):
    timestamp = time.time() - timedelta(days=days).total_seconds()
    for path in (directory, *directory.rglob("*")):
        os.utime(path, (timestamp, timestamp))


def create_version(directory, unused_days, has_marker=True):
    (directory / "kernels").mkdir(parents=True)
    (directory / "kernels/solver.nbc").touch()
    if has_marker:
        (directory / jit.MARKER_FILE_NAME).touch()
    set_age(directory, unused_days)
    return directory


def test_new_version_removes_versions_unused_for_30_days(cache_root):
    create_version(cache_root / ("a" * 16), unused_days=30.1)
    recent_directory = create_version(cache_root / ("b" * 16), unused_days=29.9)
    current_directory = prepare_cache_directory()
    assert set(cache_root.iterdir()) == {recent_directory, current_directory}


def test_existing_version_removes_nothing(cache_root):
    prepare_cache_directory()
    expired_directory = create_version(cache_root / ("a" * 16), unused_days=31)
    prepare_cache_directory()
    assert expired_directory.exists()


@pytest.mark.parametrize("is_reused", [True, False])
def test_old_version_is_kept_only_if_reused(cache_root, is_reused):
    directory = prepare_cache_directory()
    set_age(directory, days=31)
    if is_reused:
        prepare_cache_directory()
    other_version_directory = directory.rename(cache_root / ("a" * 16))
    prepare_cache_directory()
    assert other_version_directory.exists() == is_reused


def test_paths_that_the_verifier_did_not_create_are_kept(cache_root, tmp_path):
    create_version(cache_root / ("a" * 16), unused_days=31, has_marker=False)
    create_version(cache_root / "backup", unused_days=31)
    (cache_root / ("b" * 16)).symlink_to(create_version(tmp_path / ("b" * 16), unused_days=31))
    (cache_root / ("c" * 16)).touch()
    expected_paths = set(tmp_path.rglob("*"))
    directory = prepare_cache_directory()
    assert set(tmp_path.rglob("*")) == expected_paths | {directory, directory / jit.MARKER_FILE_NAME}
