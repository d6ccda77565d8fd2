import pytest

from sdlm.builder.sources.upstream import UPSTREAM
from tests.hub_server import Fault
from tests.releases import read_directory_files

LAST_FILE = list(UPSTREAM.rows)[-1]


@pytest.fixture
def upstream_files(hub):
    """Serve files with upstream's names and row counts. Short rows keep them small."""
    hub.repositories[UPSTREAM.repository] = {
        name: b"quizzes,solutions\r\n" + b"x,y\r\n" * rows for name, rows in UPSTREAM.rows.items()
    }
    return hub.repositories[UPSTREAM.repository]


def test_fetch_downloads_each_file_once(sdlm, hub, upstream_files, tmp_path):
    assert sum(UPSTREAM.rows.values()) == 1_415_420
    for _ in range(2):
        sdlm("fetch", env=hub.env)
    assert read_directory_files(tmp_path / "raw") == upstream_files
    assert hub.downloads == list(upstream_files)


def test_interrupted_fetch_blocks_build_and_resumes(sdlm, hub, upstream_files, tmp_path):
    hub.truncated_paths.add(LAST_FILE)
    assert f"Could not download {LAST_FILE}" in sdlm("fetch", env=hub.env, status=2).stderr
    for options in ([], ["--source-dir", "raw"]):
        assert "incomplete download" in sdlm("build", *options, status=2).stderr
    hub.truncated_paths.clear()
    sdlm("fetch", env=hub.env)
    assert read_directory_files(tmp_path / "raw") == upstream_files
    assert hub.downloads.count("sudoku_train.csv") == 1
    (tmp_path / "raw" / LAST_FILE).unlink()
    assert "only some upstream files" in sdlm("build", status=2).stderr


def test_fetch_retries_error_statuses(sdlm, hub, upstream_files, tmp_path):
    hub.faults = [Fault("HEAD .*/resolve/", 429, 2), Fault("GET .*/resolve/", 500, 2)]
    assert sdlm("fetch", env=hub.env).stderr == ""
    assert read_directory_files(tmp_path / "raw") == upstream_files


def test_stalled_server_gives_one_error(sdlm, hub, upstream_files):
    hub.faults = [Fault("", "stall")]
    environment = hub.env | {"SDLM_HUB_TIMEOUT": "0.2", "HF_HUB_ETAG_TIMEOUT": "9999"}
    [line] = sdlm("fetch", env=environment, status=2, timeout=120).stderr.splitlines()
    assert "timed out after 0.2 s" in line
    assert sum("/resolve/" in request for request in hub.requests) == 3


def test_download_with_wrong_row_count_is_deleted(sdlm, hub, upstream_files, tmp_path):
    upstream_files["sudoku_test.csv"] = upstream_files["sudoku_test.csv"][:-5]
    assert "has 999 rows, but 1,000 were expected" in sdlm("fetch", env=hub.env, status=2).stderr
    assert not list(tmp_path.rglob("sudoku_test.csv"))


@pytest.mark.parametrize("row_count", [1, UPSTREAM.rows["sudoku_test.csv"]])
def test_existing_file_with_other_content_is_refused_and_kept(sdlm, hub, upstream_files, tmp_path, row_count):
    content = (b"0" * 81 + b"\n") * row_count
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/sudoku_test.csv").write_bytes(content)
    assert "differ from upstream's: sudoku_test.csv." in sdlm("fetch", env=hub.env, status=2).stderr
    assert read_directory_files(tmp_path / "raw") == {"sudoku_test.csv": content}
