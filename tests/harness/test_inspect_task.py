import sys
from itertools import cycle

import inspect_ai
import pytest

from sdlm.harness import evaluate
from sdlm.harness.policies.board import reply_store
from tests.chat_server import Response, answer_correctly, create_completion, serve_chat, solve_puzzle


@pytest.fixture
def server(monkeypatch, tmp_path, pytestconfig):
    # The checkout's sdlm.egg-info would hide the editable install, and Inspect would then drop the prefix `sdlm/`.
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path != str(pytestconfig.rootpath)])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reply_store, "get_cache_directory", lambda: tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    for name, value in {"LOCAL_API_KEY": "EMPTY", "XDG_DATA_HOME": tmp_path, "XDG_CACHE_HOME": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    with serve_chat() as chat_server:
        yield chat_server


def run_inspect(server, data, split="validation", **keywords):
    """Find the task through its entry point, as `inspect eval sdlm/sudoku` does."""
    task_arguments = {"data": str(data), "split": split, "limit": 8}
    model = {"model": "openai-api/local/solver", "model_base_url": server.base_url}
    return inspect_ai.eval("sdlm/sudoku", task_args=task_arguments, display="none", **model, **keywords)[0]


def run_board_policy(server, data, split="validation"):
    return evaluate(split, data, 8, policy="board", backend="openai", base_url=server.base_url, model="solver")[0]


def test_task_sends_the_requests_of_the_board_policy_and_gives_its_scores(server, small_release):
    responders, responses = (
        cycle(
            [
                answer_correctly,
                lambda request: create_completion(solve_puzzle(request.puzzle)[:40] + request.puzzle[40:]),
                lambda request: create_completion("Let me think", "length"),
                answer_correctly,
                lambda request: create_completion("No."),
            ]
        ),
        {},
    )

    def respond(request):
        if request.puzzle not in responses:
            responses[request.puzzle] = next(responders)(request)
        return responses[request.puzzle]

    def take_requests():
        fields = ("messages", "max_tokens", "temperature")
        requests, server.requests = server.requests, []
        return {request.puzzle: [request.body[name] for name in fields] for request in requests if request.puzzle}

    server.respond = respond
    expected, expected_requests = run_board_policy(server, small_release).scores, take_requests()
    log = run_inspect(server, small_release)
    assert take_requests() == expected_requests
    actual = {
        score.name: {metric.name: metric.value for metric in score.metrics.values()} for score in log.results.scores
    }
    assert [actual[name]["mean"] for name in ("solved", "unparsable", "truncated")] == [3 / 8, 3 / 8, 2 / 8]
    assert [expected["overall"][name] for name in ("solved", "unparsable", "truncated")] == [3 / 8, 3 / 8, 2 / 8]
    assert actual["cell_accuracy"]["sdlm/share_of_cells"] == pytest.approx(expected["overall"]["cell_accuracy"])
    for name, scores in (expected["buckets"] | expected["distributions"]).items():
        assert actual["solved"][name] == pytest.approx(scores["solved"])


def test_failed_request_gives_no_score_and_the_configuration_enters_the_ledger(server, small_release):
    server.respond = lambda _: Response({"error": {"message": "invalid key"}}, 403)
    log = run_inspect(server, small_release, "test", limit=1, max_retries=0)
    assert log.status == "error" and not log.samples[0].scores
    server.respond = answer_correctly
    assert run_board_policy(server, small_release, "test").record.ledger_status.configurations_seen == 2
