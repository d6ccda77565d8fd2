import asyncio
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path

import pytest

from sdlm.errors import InputError
from sdlm.harness import evaluate, select
from sdlm.harness.policies.board import reply_store, server_loader
from sdlm.harness.policies.loading import resolve_spec
from tests.chat_server import Response, answer_correctly, create_completion, format_lines, serve_chat, solve_puzzle

PROJECT_ROOT = Path(__file__).parents[4]
KEY = "sk-test/0123456789abcdefghij"
RETRY_NOW = (("retry-after-ms", "1"),)
FAILURES = {
    "rate limit": (Response({"error": {"message": "slow down"}}, 429, RETRY_NOW), "HTTP 429: slow down. Reduce --conc"),
    "server error": (Response(b"oops", 500, RETRY_NOW), "HTTP 500: oops"),
    "disconnect": (None, "the connection failed"),
    "stall": ("stall", "timed out. Increase --timeout"),
    "html": (Response(b"<html>\xff"), "not a model's reply"),
    "error with status 200": (Response({"error": {"message": "overloaded"}}), "overloaded"),
    "no choices": (Response({"choices": []}), "not a model's reply"),
    "aborted": (create_completion("123456789", "abort"), "finish_reason is 'abort'"),
    "no finish reason": (create_completion("123456789", None), "finish_reason"),
    "nothing generated": (create_completion(None, token_count=0), "no text and no generated tokens"),
    "no usage": (create_completion("Hello", token_count=None), "no usage"),
}


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr(reply_store, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr("sdlm.harness.policies.board.openai_backend.INVALID_RESPONSE_DELAY_SECONDS", 0)
    with serve_chat() as chat_server:
        yield chat_server


@pytest.fixture
def options(server, small_release, tmp_path):
    data = {"split": "validation", "data": small_release, "runs_dir": tmp_path / "runs", "limit": 6}
    return data | {"policy": "board", "backend": "openai", "base_url": server.base_url, "model": "solver", "retries": 1}


def respond_in_order(*responses):
    """Return a `respond` function that gives `responses`, and then correct answers."""
    remaining = list(responses)
    return lambda request: remaining.pop(0) if remaining else answer_correctly(request)


def test_correct_replies_are_solved_without_a_key(server, options, tmp_path):
    (run,) = evaluate(**options)
    overall = run.scores["overall"]
    assert (overall["solved"], overall["tokens"], overall["unparsable"], overall["truncated"]) == (1, 90, 0, 0)
    assert sorted(server.list_puzzles()) == sorted(run.answers()["puzzle"].to_pylist())  # and no warm-up
    assert server.requests[-1].body.keys() == {"model", "messages", "temperature", "max_tokens"}
    assert (server.requests[-1].body["temperature"], server.requests[-1].body["max_tokens"]) == (0, 4096)
    assert run.rescore() == run.scores
    assert not list((tmp_path / "replies").iterdir())


def test_refusals_and_truncated_replies_are_counted_and_not_retried(server, options):
    server.respond = respond_in_order(
        create_completion(None, refusal="I cannot."),
        create_completion(None, "content_filter", 0),
        create_completion("", token_count=1),
        create_completion(None, "length", reasoning_content=format_lines("123456789" * 9)),
        create_completion([{"type": "thinking"}, {"type": "text", "text": format_lines("123456789" * 9)}], "length"),
    )
    answers = evaluate(**options, concurrency=1)[0].answers().to_pydict()
    assert answers["text"][:4] == ["I cannot.", "", "", ""]
    assert answers["unparsable"] == [1, 1, 1, 1, 0, 0]
    assert answers["truncated"] == [0, 0, 0, 1, 1, 0]
    assert len(server.list_puzzles()) == 6


@pytest.mark.parametrize(("failure", "message"), FAILURES.values(), ids=FAILURES)
def test_failed_request_is_retried_or_leaves_the_run_unfinished(failure, message, server, options):
    attempts = count()

    def fail_two_attempts(request):
        if next(attempts) not in (0, 1):
            return answer_correctly(request)
        return server.stall_request(request) if failure == "stall" else failure

    server.respond = fail_two_attempts
    options |= {"limit": 1, "timeout": 0.5 if failure == "stall" else 60}
    with pytest.raises(InputError, match=message):
        evaluate(**options | {"retries": 0})
    assert not list(options["runs_dir"].glob("*/scores.json"))
    assert evaluate(**options)[0].scores["overall"]["solved"] == 1
    assert len(server.list_puzzles()) == 3


def test_finished_replies_of_a_failed_chunk_are_not_requested_again(server, options):
    options |= {"samples": 2, "temperature": 1}
    server.respond = respond_in_order(*[create_completion("kept")] * 7, Response({"error": "no credit"}, 402))
    with pytest.raises(InputError, match="no credit"):
        evaluate(**options, concurrency=1)
    assert len(server.list_puzzles()) == 8
    (run,) = evaluate(**options, concurrency=3)
    assert len(server.list_puzzles()) == 13
    assert run.scores["overall"]["unparsable"] == 7 / 12
    assert len(list(options["runs_dir"].glob("board-*"))) == 1


def test_replies_of_an_abandoned_run_expire(server, options, tmp_path):
    server.respond = respond_in_order(create_completion("old"), Response(b"", 400))
    with pytest.raises(InputError):
        evaluate(**options, concurrency=1)
    (path,) = (tmp_path / "replies").iterdir()
    os.utime(path, (0, time.time() - reply_store.MAX_AGE_SECONDS - 1))
    assert evaluate(**options)[0].scores["overall"]["solved"] == 1


def test_concurrency_is_reached_and_not_exceeded_while_one_request_is_slow(server, options):
    barrier, last_request, indices, active, peaks = threading.Barrier(3), threading.Event(), count(), set(), []

    def respond(request):
        active.add(index := next(indices))
        peaks.append(len(active))
        if index < 3:
            barrier.wait(30)
        if index == 11:
            last_request.set()
        if index == 0 and not last_request.wait(30):
            return Response(b"the other requests waited for this one", 400)
        active.remove(index)
        return answer_correctly(request)

    server.respond = respond
    evaluate(**options | {"limit": 12, "retries": 0}, concurrency=3)
    assert max(peaks) == 3


def test_samples_have_distinct_seeds_that_do_not_depend_on_the_other_rows(server, options):
    def list_requests(**keywords):
        server.requests.clear()
        (run,) = evaluate(**options | keywords, temperature=0.7, samples=3)
        assert run.scores["overall"]["solved"] == 1
        return {(request.puzzle, request.body["seed"]) for request in server.requests if request.puzzle}

    requests = list_requests()
    assert len({seed for _, seed in requests}) == 18
    assert list_requests(limit=2) < requests
    assert list_requests(seed=1).isdisjoint(requests)


def test_finished_run_is_reused_only_under_the_same_model_version(server, options):
    def count_requests(**keywords):
        server.requests.clear()
        evaluate(**options, **keywords)
        return len(server.list_puzzles())

    assert [count_requests(), count_requests()] == [6, 6]
    assert [count_requests(model_version=version) for version in "aab"] == [6, 0, 6]
    server.respond = server.respond_to_probe = lambda request: answer_correctly(request, model="solver-2")
    assert count_requests(model_version="a") == 6


def test_run_never_mixes_two_served_models(server, options):
    server.respond = respond_in_order(create_completion("old"), create_completion("new", model="solver-2"))
    with pytest.raises(InputError, match="changed from 'solver-1' to 'solver-2'"):
        evaluate(**options, concurrency=1)
    server.respond = server.respond_to_probe = lambda request: answer_correctly(request, model="solver-2")
    assert evaluate(**options)[0].scores["overall"]["solved"] == 1


def test_selected_winner_is_scored_on_the_test_split(server, options):
    server.respond = lambda request: (
        answer_correctly(request) if request.body["max_tokens"] > 50 else create_completion("", "length")
    )
    select(**options, max_tokens=[50, 100])
    winner = evaluate("test", options["data"], 2, options["runs_dir"])[0]
    assert (winner.settings["max_tokens"], winner.record.ledger_status.selected) == (100, True)


def test_server_that_requires_max_completion_tokens_and_reports_no_usage(server, options):
    def respond(request):
        if "max_tokens" in request.body:
            return Response({"error": {"message": "Unsupported parameter. Use 'max_completion_tokens'."}}, 400)
        return answer_correctly(request, token_count=None)

    server.respond = server.respond_to_probe = respond
    overall = evaluate(**options, max_tokens=300)[0].scores["overall"]
    assert overall["solved"] == 1 and "tokens" not in overall
    assert server.requests[-1].body["max_completion_tokens"] == 300


def test_rejected_probe_leaves_no_run_and_no_ledger_entry(server, options):
    server.respond_to_probe = lambda _: Response({"error": {"message": "no such model"}}, 404)
    with pytest.raises(InputError, match=r"no such model\. Check --model"):
        evaluate(**options | {"split": "test"})
    assert not options["runs_dir"].exists() and not os.listdir(os.environ["SDLM_DATA_DIR"])  # noqa: PTH208


@pytest.mark.parametrize(
    ("key", "response"),
    [
        (KEY, Response({"error": {"message": f"Incorrect key: {KEY}"}}, 401)),
        (KEY, Response({"detail": "x" * 365 + KEY}, 403)),
        (KEY, Response(json.dumps({"error": KEY}).replace("/", r"\/").encode())),
        (KEY, create_completion("", KEY)),
        ("hunter2", Response(b"Bearer hunter2 is wrong", 401)),
    ],
)
def test_key_that_an_error_echoes_is_not_printed(key, response, server, options, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    server.respond = lambda _: response
    with pytest.raises(InputError, match=r"\*\*\*") as raised:
        evaluate(**options)
    printed = "".join(traceback.format_exception(raised.value))
    assert key[:7] not in printed and key[-7:] not in printed


def test_key_is_sent_but_never_stored(server, options, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    server.respond = lambda request: create_completion(request.headers["authorization"])
    (run,) = evaluate(**options)
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {KEY}"}
    assert set(run.answers()["text"].to_pylist()) == {"Bearer ***"}
    files = [*tmp_path.rglob("*.json"), *tmp_path.parent.glob("ledgers*/**/*.json")]
    stored = [path.read_bytes() for path in files] + [pickle.dumps(resolve_spec(run.record.options))]
    assert KEY.encode() not in b"".join(stored) and KEY not in "".join(capsys.readouterr())


def test_short_key_does_not_corrupt_a_board(server, options, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "1")
    assert evaluate(**options)[0].scores["overall"]["solved"] == 1


def test_key_reaches_neither_a_redirect_target_nor_an_http_proxy(server, options, monkeypatch):
    with serve_chat() as other_server:
        for name in ("HTTP_PROXY", "http_proxy", "OPENAI_BASE_URL"):
            monkeypatch.setenv(name, other_server.base_url.removesuffix("/v1"))
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        server.respond = lambda _: Response(b"", 307, (("Location", f"{other_server.base_url}/chat/completions"),))
        with pytest.raises(InputError, match="redirected"):
            evaluate(**options)
        assert not other_server.requests


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_url": None}, "needs --base-url"),
        ({"model": None}, "needs --base-url"),
        ({"base_url": "http://me:secret@127.0.0.1/v1"}, "must not have a user name"),
        ({"base_url": "http://127.0.0.1/v1?key=secret"}, "must not have a user name"),
        ({"base_url": f"http://127.0.0.1/secret/{KEY}"}, "must not have a user name"),
        ({"base_url": "127.0.0.1:8000/secret"}, "must be an http or https URL"),
        ({"base_url": "http://127.0.0.1:secret/v1"}, "must be an http or https URL"),
        ({"base_url": "http://127.0.0.999/secret"}, "must be an http or https URL"),
        ({"base_url": "http://127.0.0.1:99999/secret"}, "must be an http or https URL"),
        ({"dtype": "float16"}, "--dtype does not apply to the openai backend"),
        ({"adapter": "lora"}, "--adapter does not apply to the openai backend"),
        ({"backend": "transformers"}, "--base-url applies only to a server"),
        ({"samples": 2}, "set --temperature above 0"),
    ],
)
def test_bad_options_are_refused_before_any_request(changes, message, server, options, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(InputError, match=message) as raised:
        evaluate(**options | changes)
    assert "secret" not in "".join(traceback.format_exception(raised.value))
    assert not server.requests


def test_key_with_a_line_break_is_refused_without_printing_it(server, options, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nmore")
    with pytest.raises(InputError, match=r"^OPENAI_API_KEY has characters that an HTTP header cannot hold\. [\w .]+$"):
        evaluate(**options)


def test_evaluation_works_inside_a_running_event_loop(options):
    async def run_notebook_cell():
        return evaluate(**options)

    assert asyncio.run(run_notebook_cell())[0].scores["overall"]["solved"] == 1


SCRIPT_WITHOUT_TORCH = """
import json, pathlib, sys
sys.modules.update(torch=None, transformers=None, safetensors=None, peft=None, vllm=None)
from sdlm.harness import evaluate
from sdlm.harness.policies.board import reply_store, server_loader
server_loader.CHUNK_REPLIES, reply_store.get_cache_directory = 4, pathlib.Path
evaluate(**json.loads(sys.argv[1]))
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=str)
def test_stopped_run_resumes_without_repeating_a_reply(signal_number, server, options, tmp_path, monkeypatch, capsys):
    """The script has no torch, and no watchdog: its requests in progress must be cancelled for it to exit."""
    options |= {"limit": 10, "concurrency": 1}
    indices, is_stalled = count(), threading.Event()

    def stall_seventh_request(request):
        if next(indices) != 6:
            return create_completion(solve_puzzle(request.puzzle))
        is_stalled.set()
        return server.stall_request(request)

    server.respond = stall_seventh_request
    command = [sys.executable, "-c", SCRIPT_WITHOUT_TORCH, json.dumps(options, default=str)]
    environment = os.environ | {"PYTHONPATH": str(PROJECT_ROOT)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            assert is_stalled.wait(60)
            process.send_signal(signal_number)
            assert process.wait(30) == -signal_number
        finally:
            process.kill()
    monkeypatch.setattr(server_loader, "CHUNK_REPLIES", 4)
    assert evaluate(**options)[0].scores["overall"]["solved"] == 1
    assert "1 of 3 chunks are done" in capsys.readouterr().err
    assert sorted(Counter(server.list_puzzles()).values()) == [1] * 9 + [2]
