"""A loopback server with the part of the Hub's HTTP API that the real client uses."""

import base64
import hashlib
import json
import re
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

ACTIONS = "revision|tree|resolve|refs|preupload|commit|tag"
ROUTE = rf"(?:/api)?(?:/datasets|/models)?/([^/]+/[^/]+)(?:/({ACTIONS})(?:/([^/]+)/?(.*))?)?"


def compute_blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def list_tree(files, directory, recursive):
    entries = {}
    prefix = directory and directory + "/"
    for path, data in files.items():
        if path.startswith(prefix):
            child, slash, _ = path.removeprefix(prefix).partition("/")
            if slash and not recursive:
                entries[child] = {"type": "directory", "path": prefix + child, "oid": compute_blob_id(b"")}
            else:
                entries[path] = {"type": "file", "path": path, "size": len(data), "oid": compute_blob_id(data)}
    return list(entries.values())


@dataclass
class Fault:
    """Replaces the response to requests whose `METHOD /path` contains the regular expression `pattern`."""

    pattern: str
    outcome: int | str  # a status, "stall", "disconnect", "stall_body" or "slow_body"
    count: float = float("inf")  # of the requests still to be affected
    is_applied: bool = False  # the request takes effect, and only its response is replaced
    headers: dict = field(default_factory=lambda: {"Retry_After": 0})


class Hub(ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repositories = {}  # name -> {path: bytes}
        self.truncated_paths = set()  # paths whose downloads stop halfway
        self.downloads = []
        self.token = "hf_loopbackSecret"  # the only one that may write, or read a private repository
        self.private = set()
        self.commits = defaultdict(dict)  # name -> {id: files}, of the commits made through the client
        self.tags = defaultdict(dict)  # name -> {tag: commit}
        self.faults = []
        self.requests = []  # as `METHOD /path`
        self.commit_count = 0
        self.stopped = threading.Event()  # releases stalled requests
        self.env = {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HOME": str(home)}
        self.env["HF_HUB_ETAG_TIMEOUT"] = "10"  # the client's default; a much larger value overflows in httpcore2

    def compute_head_commit(self, name):
        entries = sorted((path, compute_blob_id(data)) for path, data in self.repositories[name].items())
        return compute_blob_id(repr(entries).encode())


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def parse_request(self):
        """Return False, which skips the request's method, if a fault has handled the request."""
        self.fault = None
        if not super().parse_request():
            return False
        request = f"{self.command} {urlsplit(self.path).path}"
        self.server.requests.append(request)
        self.fault = next(
            (fault for fault in self.server.faults if fault.count and re.search(fault.pattern, request)), None
        )
        if self.fault is None:
            return True
        self.fault.count -= 1
        if self.fault.is_applied or self.fault.outcome in ("stall_body", "slow_body"):
            return True
        self.read_body()
        self.send_reply(None, b"")
        return False

    def send_reply(self, status, body, **headers):
        outcome = self.fault and self.fault.outcome
        if outcome == "stall":
            self.server.stopped.wait()
        if outcome in ("stall", "disconnect"):
            return
        if isinstance(outcome, int):
            status, body, headers = outcome, {"error": "Injected fault"}, self.fault.headers
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if outcome == "stall_body":
            self.server.stopped.wait()
        elif outcome == "slow_body":
            for byte in body:
                time.sleep(0.1)
                self.wfile.write(bytes([byte]))
        elif self.command != "HEAD":
            self.wfile.write(body)

    def is_owner(self):
        return self.headers["Authorization"] == f"Bearer {self.server.token}"

    def send_unauthorized(self):
        self.send_reply(401, {"error": "Invalid credentials in Authorization header"})

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"] or 0))

    def do_GET(self):
        match = re.fullmatch(ROUTE, urlsplit(self.path).path)
        if match and match[1] in self.server.private and not self.is_owner():
            return self.send_unauthorized()
        if not match or match[1] not in self.server.repositories:
            return self.send_reply(404, {"error": "Repository not found"}, X_Error_Code="RepoNotFound")
        name, action, revision, path = match[1], match[2], match[3] or "", unquote(match[4] or "")
        tags = self.server.tags[name]
        commit = revision if len(revision) == 40 else tags.get(revision, self.server.compute_head_commit(name))
        files = self.server.commits[name].get(commit, self.server.repositories[name])
        if action == "refs":
            refs = [{"name": tag, "ref": f"refs/tags/{tag}", "targetCommit": tags[tag]} for tag in tags]
            return self.send_reply(200, {"branches": [], "converts": [], "tags": refs})
        if action == "tree":
            return self.send_reply(200, list_tree(files, path, recursive="recursive=true" in self.path.lower()))
        if action != "resolve":
            siblings = [{"rfilename": path} for path in files]
            info = {"id": name, "sha": commit, "private": name in self.server.private, "siblings": siblings}
            return self.send_reply(200, info)
        if path not in files:
            return self.send_reply(
                404, {"error": "Entry not found"}, X_Error_Code="EntryNotFound", X_Repo_Commit=commit
            )
        if self.command == "GET":
            self.server.downloads.append(path)
        content = files[path]
        body = content[: len(content) // 2] if path in self.server.truncated_paths else content
        return self.send_reply(
            200, body, Content_Length=len(content), ETag=f'"{compute_blob_id(content)}"', X_Repo_Commit=commit
        )

    do_HEAD = do_GET

    def do_POST(self):
        body, path = self.read_body(), urlsplit(self.path).path
        if path == "/api/validate-yaml":
            return self.send_reply(200, {})
        if not self.is_owner():
            return self.send_unauthorized()
        if path == "/api/repos/create":
            return self.create_repository(json.loads(body))
        name, action, revision, _ = re.fullmatch(ROUTE, path).groups()
        return getattr(self, f"handle_{action}")(name, revision, body)

    def do_DELETE(self):
        request = json.loads(self.read_body())
        if not self.is_owner():
            return self.send_unauthorized()
        del self.server.repositories[f"{request['organization']}/{request['name']}"]
        return self.send_reply(200, {})

    def create_repository(self, request):
        name = f"{request['organization']}/{request['name']}"
        url = f"{self.server.env['HF_ENDPOINT']}/datasets/{name}"
        if name in self.server.repositories:
            return self.send_reply(409, {"error": "You already created this dataset repo", "url": url})
        self.server.repositories[name] = {".gitattributes": b"*.parquet filter=lfs\n"}
        self.server.private.discard(name)
        if request.get("private") or request.get("visibility") == "private":
            self.server.private.add(name)
        return self.send_reply(200, {"url": url})

    def handle_preupload(self, name, _, body):
        blob_ids = {path: compute_blob_id(data) for path, data in self.server.repositories[name].items()}
        paths = [file["path"] for file in json.loads(body)["files"]]
        files = [
            {"path": path, "uploadMode": "regular", "shouldIgnore": False, "oid": blob_ids.get(path)} for path in paths
        ]
        return self.send_reply(200, {"files": files})

    def handle_commit(self, name, _, body):
        header, *changes = map(json.loads, body.splitlines())
        if header["value"]["parentCommit"] != self.server.compute_head_commit(name):
            return self.send_reply(412, {"error": "A commit has happened since"})
        files = self.server.repositories[name]
        for change in changes:
            if change["key"] == "deletedFile":
                del files[change["value"]["path"]]
            else:
                files[change["value"]["path"]] = base64.b64decode(change["value"]["content"])
        commit = self.server.compute_head_commit(name)
        self.server.commits[name][commit] = dict(files)
        self.server.commit_count += 1
        url = f"{self.server.env['HF_ENDPOINT']}/datasets/{name}/commit/{commit}"
        return self.send_reply(200, {"commitOid": commit, "commitUrl": url})

    def handle_tag(self, name, revision, body):
        tag = json.loads(body)["tag"]
        if tag in self.server.tags[name]:
            return self.send_reply(409, {"error": "Tag reference exists already"})
        self.server.tags[name][tag] = revision
        return self.send_reply(200, {})


@contextmanager
def serve_hub(home):
    with Hub(home) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.stopped.set()
        hub.shutdown()
