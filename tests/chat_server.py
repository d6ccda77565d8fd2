"""A chat completions server on loopback that solves the puzzle in a request, or fails as a test tells it to."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np

from sdlm import sudoku


class Response(NamedTuple):
    body: object  # bytes, or a JSON value
    status: int = 200
    headers: tuple[tuple[str, str], ...] = ()


class Request(NamedTuple):
    body: dict
    headers: dict
    puzzle: str | None  # None for the probe


def create_completion(content, finish_reason="stop", token_count=90, model="solver-1", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}}
    usage = {"prompt_tokens": 1, "completion_tokens": token_count, "total_tokens": 1 + (token_count or 0)}
    body = {"id": "1", "object": "chat.completion", "created": 0, "model": model}
    body |= {"choices": [choice | {"finish_reason": finish_reason}]}
    return Response(body if token_count is None else body | {"usage": usage})


def format_lines(grid):
    return "\n".join(grid[start : start + 9] for start in range(0, 81, 9))


def solve_puzzle(puzzle):
    return "".join(map(str, sudoku.search(np.array([list(map(int, puzzle))], np.uint8))[0][0]))


def answer_correctly(request, **keywords):
    if not request.puzzle:
        return create_completion("OK", **keywords)
    text = f"The puzzle:\n{format_lines(request.puzzle)}\nIts solution:\n{format_lines(solve_puzzle(request.puzzle))}"
    return create_completion(text, **keywords)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        rows = re.findall(r"^\d{9}$", body["messages"][-1]["content"], re.MULTILINE)
        request = Request(body, {name.lower(): value for name, value in self.headers.items()}, "".join(rows) or None)
        with self.server.lock:
            self.server.requests.append(request)
        response = self.server.respond(request) if request.puzzle else self.server.respond_to_probe(request)
        if response is None:  # closes the connection
            return
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        with suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in (("Content-Type", "application/json"), ("Content-Length", len(content))):
                self.send_header(name, str(value))
            for name, value in response.headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class ChatServer(ThreadingHTTPServer):
    """Replace `respond` or `respond_to_probe` with a function from a Request to a Response."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.base_url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.lock, self.is_closing = [], threading.Lock(), threading.Event()
        self.respond = self.respond_to_probe = answer_correctly

    def stall_request(self, _):
        self.is_closing.wait()

    def list_puzzles(self):
        return [request.puzzle for request in self.requests if request.puzzle]


@contextmanager
def serve_chat():
    with ChatServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.is_closing.set()
            server.shutdown()
