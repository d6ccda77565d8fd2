"""Timeouts and retries of downloads, through the real client against the loopback server."""

import os
import socket
import subprocess
import sys
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from huggingface_hub.utils import httpx

from sdlm.errors import InputError
from sdlm.hub_retries import compute_retry_delay, get_timeout
from tests.hub_server import Fault

REPOSITORY_ID, CONTENT = "lab/model", b"twenty-five bytes of data"
DOWNLOAD_PROGRAM = f"""
import sys
from sdlm.errors import InputError
from sdlm.hub import download_snapshot
try:
    print((download_snapshot({REPOSITORY_ID!r}, "model", ["*"]) / "weights").read_text())
except InputError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def run_program(hub):
    """Runs in a subprocess, because the client reads its endpoint when it is imported."""
    hub.repositories[REPOSITORY_ID] = {"weights": CONTENT}

    def run(program=DOWNLOAD_PROGRAM, **variables):
        environment = os.environ | hub.env | {"HF_HUB_DOWNLOAD_TIMEOUT": "9999"} | variables
        command, root = [sys.executable, "-c", program], Path(__file__).parent.parent
        return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=120)

    return run


def test_each_request_of_a_download_is_retried(hub, run_program):
    hub.faults = [
        Fault("/revision/", "disconnect", 1),
        Fault("/revision/", 429, 1),
        Fault("/tree/", 500, 1),
        Fault("HEAD .*/resolve/", 507, 1),
        Fault("GET .*/resolve/", 503, 1),
    ]
    result = run_program()
    assert (result.stdout.strip(), result.stderr) == (CONTENT.decode(), "")
    assert not any(fault.count for fault in hub.faults)


@pytest.mark.parametrize(
    ("pattern", "outcome", "expected_request_count", "cause"),
    [
        ("/tree/", 429, 6, "the Hub returned status 429, with the message 'Injected fault' (retries exhausted)"),
        ("/tree/", 400, 1, "400"),
        ("/tree/", "stall", 3, "timed out after 0.5 s"),
        ("/revision/", "stall_body", 1, "timed out after 0.5 s"),
        ("GET /lab/model/resolve/", "stall_body", 6, "timed out after 0.5 s"),
    ],
)
def test_a_persistent_fault_is_an_error(hub, run_program, pattern, outcome, expected_request_count, cause):
    hub.faults = [Fault(pattern, outcome)]
    result = run_program(SDLM_HUB_TIMEOUT="0.5")
    assert result.returncode == 1 and cause in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr
    assert sum(pattern in request for request in hub.requests) == expected_request_count


def test_a_transfer_that_progresses_may_take_longer_than_the_timeout(hub, run_program):
    hub.faults = [Fault("GET .*/resolve/", "slow_body")]  # 2.5 seconds
    assert run_program(SDLM_HUB_TIMEOUT="1").stdout.strip() == CONTENT.decode()
    assert hub.downloads == ["weights"]


def test_only_a_complete_cached_copy_replaces_an_unavailable_hub(hub, run_program):
    hub.repositories[REPOSITORY_ID]["config.json"] = b"{}"
    hub.faults = [Fault("GET .*/weights", 503)]
    assert "the Hub returned status 503" in run_program().stderr and "config.json" in hub.downloads
    hub.faults = []
    assert run_program().returncode == 0
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        result = run_program(HF_ENDPOINT=f"http://127.0.0.1:{closed_port.getsockname()[1]}")
    assert result.stdout.strip() == CONTENT.decode() and result.stderr.startswith(
        f"Using the cached copy of {REPOSITORY_ID}"
    )


def test_the_users_session_is_used_and_left_unchanged(run_program):
    program = f"""
import huggingface_hub
from huggingface_hub.utils import httpx
requests = []
session = httpx.Client(event_hooks={{"request": [requests.append]}}, timeout=77)
huggingface_hub.set_client_factory(lambda: session)
{DOWNLOAD_PROGRAM}
assert requests and huggingface_hub.get_session() is session and session.timeout.read == 77
assert session.event_hooks == {{"request": [requests.append], "response": []}}
"""
    result = run_program(program)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("headers", "expected_delays"),
    [
        ({}, [1, 2, 4]),
        ({"Retry-After": "soon"}, [1, 2, 4]),
        ({"Retry-After": "7"}, [7, 7, 7]),
        ({"Retry-After": "86400"}, [60, 60, 60]),
        ({"Retry-After": formatdate(1_000_020, usegmt=True)}, [20, 20, 20]),
        ({"Retry-After": formatdate(0, usegmt=True)}, [0, 0, 0]),
        ({"RateLimit": '"api";r=0;t=9'}, [10, 10, 10]),
        ({"RateLimit": '"api";r=5;t=9'}, [1, 2, 4]),
    ],
)
def test_retry_delays(monkeypatch, headers, expected_delays):
    monkeypatch.setattr(time, "time", lambda: 1_000_000)
    response = httpx.Response(429, headers=headers)
    assert [compute_retry_delay(response, attempt) for attempt in (1, 2, 3)] == expected_delays


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "soon"])
def test_an_invalid_timeout_is_rejected(monkeypatch, value):
    monkeypatch.setenv("SDLM_HUB_TIMEOUT", value)
    with pytest.raises(InputError, match="SDLM_HUB_TIMEOUT must be"):
        get_timeout()
