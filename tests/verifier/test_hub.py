"""Downloads through the real Hub client from a loopback server."""

from types import SimpleNamespace

import pytest
from huggingface_hub import constants, get_session

from sdlm.verifier import CannotVerify, verify
from sdlm.verifier import hub as verifier_hub
from tests.hub_server import Fault

DATASET_ID = "owner/name"
FILES = {"data/test.parquet": b"rows"}
REQUEST_PATTERNS = ["GET .*/revision/", "GET .*/tree/", "HEAD .*/resolve/", "GET .*/resolve/"]


@pytest.fixture
def server(hub, tmp_path, monkeypatch):
    """The loopback Hub, with this process's client directed to it and configured with very long timeouts."""
    endpoint = hub.env["HF_ENDPOINT"]
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_ETAG_TIMEOUT": 10**6,
        "HF_HUB_DOWNLOAD_TIMEOUT": 10**6,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    hub.repositories[DATASET_ID] = dict(FILES)
    return hub


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """The delays before retries, which are recorded and skipped."""
    recorded = []
    monkeypatch.setattr(verifier_hub, "time", SimpleNamespace(sleep=recorded.append))
    return recorded


def download_files():
    root = verifier_hub.download_dataset(DATASET_ID)
    return {name: (root / name).read_bytes() for name in FILES}


@pytest.mark.parametrize("pattern", REQUEST_PATTERNS)
@pytest.mark.parametrize("outcome", [429, 503, "disconnect"])
def test_transient_failure_is_retried_with_backoff(server, delays, pattern, outcome):
    server.faults.append(Fault(pattern, outcome, count=3))
    assert download_files() == FILES
    assert delays == [1, 2, 4]


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Retry_After": 7}, 7),
        ({"Retry_After": 10**6}, 300),
        ({"Retry_After": "Fri, 31 Dec 1999 23:59:59 GMT"}, 1),
        ({"RateLimit": '"api";r=0;t=55'}, 55),
        ({"RateLimit": '"api";r=10;t=55'}, 1),
    ],
)
def test_retry_waits_for_the_delay_that_the_server_requests(server, delays, headers, expected):
    server.faults.append(Fault("/tree/", 429, count=1, headers=headers))
    assert download_files() == FILES
    assert delays == [expected]


@pytest.mark.parametrize("pattern", REQUEST_PATTERNS)
@pytest.mark.parametrize(("status", "expected_delays"), [(500, [1, 2, 4, 8]), (404, [])])
def test_persistent_failure_gives_one_error(server, delays, pattern, status, expected_delays):
    server.faults.append(Fault(pattern, status))
    with pytest.raises(CannotVerify, match=rf"could not be downloaded from the Hub \(HTTP {status} "):
        verify(DATASET_ID)
    assert delays == expected_delays


@pytest.mark.parametrize("pattern", REQUEST_PATTERNS)
def test_stalled_request_times_out_without_a_retry(server, monkeypatch, pattern):
    monkeypatch.setattr(verifier_hub, "TIMEOUT_SECONDS", 1.0)
    server.faults.append(fault := Fault(pattern, "stall", count=2))
    with pytest.raises(CannotVerify, match=r"no response from 127\.0\.0\.1 in 1 seconds"):
        verify(DATASET_ID)
    assert fault.count == 1


def test_stalled_file_body_is_resumed(server, monkeypatch):
    monkeypatch.setattr(verifier_hub, "TIMEOUT_SECONDS", 1.0)
    server.faults.append(Fault("GET .*/resolve/", "stall_body", count=1))
    assert download_files() == FILES
    assert server.downloads == [*FILES, *FILES]


def test_cached_snapshot_is_used_only_in_offline_mode(server, monkeypatch):
    assert download_files() == FILES
    server.faults.append(Fault("", 503))
    with pytest.raises(CannotVerify, match="HTTP 503"):
        download_files()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download_files() == FILES


def test_download_restores_the_shared_session(server):
    original_send = get_session().send
    download_files()
    assert get_session().send == original_send
