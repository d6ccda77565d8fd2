"""`push` through the real client, against the loopback server."""

import json
import shutil
import subprocess
import sys

import pytest

from sdlm import metadata
from sdlm.builder import build
from sdlm.release import MANIFEST
from tests.hub_server import Fault, Handler
from tests.releases import read_directory_files

REPO_ID = "lab/splits"


@pytest.fixture(autouse=True)
def hub_environment(hub, monkeypatch):
    for name, value in (hub.env | {"HF_TOKEN": hub.token}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def push(sdlm):
    """Run `sdlm push` in a subprocess, because the client reads its endpoint at import time."""

    def run_push(release, *options, **kwargs):
        result = sdlm("push", REPO_ID, "--release", release, *options, **kwargs)
        return result.stdout + result.stderr

    return run_push


@pytest.fixture(scope="module")
def next_release(small_source, tmp_path_factory):
    """Version 1.1.0, whose source files have other names."""
    directory = tmp_path_factory.mktemp("next")
    shutil.copytree(small_source, directory / "source/moved")
    protocol = (metadata.DIRECTORY / "protocols/small.toml").read_text().replace("1.0.0", "1.1.0")
    (directory / "next.toml").write_text(protocol)
    return build(1, directory / "source", directory / "release", directory / "next.toml").path


def get_remote_files(hub):
    return {path: data for path, data in hub.repositories[REPO_ID].items() if path != ".gitattributes"}


def test_push_creates_one_private_tagged_commit_and_is_idempotent(push, sdlm, hub, small_release, tmp_path):
    shutil.copytree(small_release, tmp_path / "release")
    (tmp_path / "release/notes.txt").write_text("not for the Hub")
    result = sdlm("push", REPO_ID)
    assert "(private) as 1.0.0" in result.stdout
    assert (get_remote_files(hub), hub.private) == (read_directory_files(small_release), {REPO_ID})
    assert "Nothing changed" in push(small_release)
    assert list(hub.commits[REPO_ID]) == [hub.tags[REPO_ID]["1.0.0"]]
    assert not any(hub.token.encode() in data for data in read_directory_files(tmp_path).values())


def test_pushed_release_loads_with_the_datasets_library(push, hub, small_release, tmp_path):
    pytest.importorskip("datasets")
    push(small_release, "--public")
    code = f"import datasets, json; print(json.dumps(datasets.load_dataset({REPO_ID!r}, revision='1.0.0').num_rows))"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {"train": 1536, "validation": 192, "test": 400, "test_ood_confirm": 400}


def test_pushed_release_verifies_and_scores_like_the_local_one(push, sdlm, hub, small_release):
    push(small_release)
    assert sdlm("verify", REPO_ID).stdout.endswith("0 failed, 1 not checked\n")
    arguments = ("eval", "--split", "test", "--policy", "oracle-1", "--limit", 20, "--json", "--data")
    assert sdlm(*arguments, REPO_ID).stdout == sdlm(*arguments, small_release).stdout


def test_missing_dataset_gives_one_error(sdlm):
    assert "could not be downloaded" in sdlm("verify", REPO_ID, status=2).stderr
    assert "no such repository" in sdlm("eval", "--split", "test", "--data", REPO_ID, status=2).stderr


def test_dry_run_changes_nothing(push, hub, small_release):
    assert push(small_release, "--dry-run").startswith("Would push")
    assert hub.repositories == {}


def test_new_version_removes_only_the_previous_versions_files(push, hub, small_release, next_release):
    push(small_release)
    first_commit = hub.tags[REPO_ID]["1.0.0"]
    hub.repositories[REPO_ID]["CITATION.cff"] = b"user data"
    assert "removing raw/test.csv, raw/train.csv." in push(next_release)
    assert get_remote_files(hub) == read_directory_files(next_release) | {"CITATION.cff": b"user data"}
    assert hub.tags[REPO_ID] == {"1.0.0": first_commit, "1.1.0": hub.compute_head_commit(REPO_ID)}


def test_tag_is_never_moved(push, hub, small_release, small_source, tmp_path):
    push(small_release)
    assert "has other rows" in push(build(1, small_source, tmp_path / "other", "small").path, status=2)
    assert get_remote_files(hub) == read_directory_files(small_release)


@pytest.mark.parametrize(
    ("corrupt_release", "cause"),
    [
        (lambda release: (release / "data/test.parquet").write_bytes(b""), "fails verification"),
        (lambda release: shutil.rmtree(release / "raw"), "lacks raw/"),
        (shutil.rmtree, "not a release"),
    ],
)
def test_corrupt_release_is_not_pushed(push, hub, small_release, tmp_path, corrupt_release, cause):
    corrupt_release(shutil.copytree(small_release, tmp_path / "release"))
    assert cause in push(tmp_path / "release", status=2)
    assert hub.repositories == {}


@pytest.mark.parametrize(
    ("options", "cause"), [([], "is public"), (["--public"], "README.md, which sdlm did not push")]
)
def test_public_repository_or_conflicting_file_is_refused(push, hub, small_release, options, cause):
    hub.repositories[REPO_ID] = {"README.md": b"user data"}
    assert cause in push(small_release, *options, status=2)
    assert get_remote_files(hub) == {"README.md": b"user data"}


def test_invalid_token_is_reported_but_not_printed(push, hub, small_release):
    output = push(small_release, env={"HF_TOKEN": "hf_wrongSecret"}, status=2)
    assert "refused access (401)" in output
    assert ("Secret" in output, hub.repositories) == (False, {})


@pytest.mark.parametrize(
    ("action", "status", "reason"),
    [
        ("/commit/", 403, "Storage limit reached"),
        ("/commit/", 400, "A file is too large"),
        ("/validate-yaml", 400, "license_link is not a URL"),
    ],
)
def test_error_includes_the_server_message(push, small_release, monkeypatch, action, status, reason):
    handle_post = Handler.do_POST

    def reject_request(handler):
        if action not in handler.path:
            return handle_post(handler)
        handler.read_body()
        return handler.send_reply(status, {"errors": [{"message": reason}]})

    monkeypatch.setattr(Handler, "do_POST", reject_request)
    assert reason in push(small_release, status=2)


def test_dropped_connection_leaves_the_repository_unchanged(push, hub, small_release, next_release):
    hub.faults = [Fault("/commit/", "disconnect")]
    assert "safe to push again" in push(small_release, status=2)
    assert hub.repositories == {}

    hub.faults = []
    push(small_release)
    hub.faults = [Fault("/commit/", "disconnect")]
    assert "disconnected" in push(next_release, status=2)
    assert (get_remote_files(hub), list(hub.tags[REPO_ID])) == (read_directory_files(small_release), ["1.0.0"])


def test_second_push_adds_a_missing_tag(push, hub, small_release):
    hub.faults = [Fault("/tag/", 503)]
    assert "push again to add the tag" in push(small_release, status=2)
    hub.faults = []
    push(small_release)
    assert list(hub.commits[REPO_ID]) == [hub.tags[REPO_ID]["1.0.0"]]


@pytest.mark.parametrize("is_applied", [False, True])
def test_each_request_is_retried_without_duplicates(push, hub, small_release, next_release, is_applied):
    patterns = [f"GET /api/datasets/{REPO_ID}$", "/validate-yaml", "/preupload/", "/commit/", "/tag/"]
    for commit_count, (release, tag, status, other_pattern) in enumerate(
        [(small_release, "1.0.0", 429, "/repos/create"), (next_release, "1.1.0", 502, "/resolve/")], 1
    ):
        hub.faults = [Fault(pattern, status, 1, is_applied) for pattern in (*patterns, other_pattern)]
        assert push(release).startswith("Pushed")
        assert not any(fault.count for fault in hub.faults)
        assert (get_remote_files(hub), hub.private) == (read_directory_files(release), {REPO_ID})
        assert (hub.commit_count, hub.tags[REPO_ID][tag]) == (commit_count, hub.compute_head_commit(REPO_ID))


def test_stalled_commit_gives_one_error_and_deletes_the_new_repository(push, hub, small_release):
    hub.faults = [Fault("/commit/", "stall")]
    output = push(small_release, env={"SDLM_HUB_TIMEOUT": "0.5"}, status=2, timeout=120)
    assert output.startswith(f"Error: Could not push to {REPO_ID}: the connection to the Hub timed out after 0.5 s")
    assert (output.count("\n"), hub.repositories) == (1, {})


def test_concurrently_created_public_repository_gets_no_private_release(push, hub, small_release):
    hub.repositories[REPO_ID] = {}
    hub.faults = [Fault(f"GET /api/datasets/{REPO_ID}$", 404, 1, headers={"X_Error_Code": "RepoNotFound"})]
    assert "Another process created" in push(small_release, status=2)
    assert hub.repositories == {REPO_ID: {}}


def test_concurrently_created_tag_is_an_error(push, hub, small_release, monkeypatch):
    create_tag = Handler.handle_tag

    def create_other_tag_first(handler, *request):
        hub.tags[REPO_ID]["1.0.0"] = "0" * 40
        return create_tag(handler, *request)

    monkeypatch.setattr(Handler, "handle_tag", create_other_tag_first)
    assert "Another process created the tag 1.0.0" in push(small_release, status=2)


def test_tag_with_equal_content_hashes_is_already_published(push, hub, small_release):
    files = read_directory_files(small_release)
    manifest = json.loads(files[MANIFEST])
    manifest["files"]["README.md"]["sha256"] = "0" * 64
    hub.repositories[REPO_ID] = files | {MANIFEST: json.dumps(manifest).encode()}
    hub.tags[REPO_ID]["1.0.0"] = hub.compute_head_commit(REPO_ID)
    output = push(small_release)
    assert "already has the same rows as 1.0.0" in output
    assert f"Other files differ and were not pushed: README.md, {MANIFEST}." in output
    assert not any(request.startswith("POST") for request in hub.requests)


@pytest.mark.parametrize(
    ("content", "cause", "expected_downloads"),
    [
        (b"{}" + b" " * (16 << 20), "over the limit of 16,777,216 bytes", []),
        (b'{"a":' * 100 + b"1" + b"}" * 100, "over the limit of 64 levels", [MANIFEST]),
        (b'{"format": "sdlm-release", "format_version": 1}', "lacks required fields", [MANIFEST]),
    ],
    ids=["size", "nesting", "fields"],
)
def test_invalid_remote_manifest_is_refused(push, hub, small_release, content, cause, expected_downloads):
    hub.repositories[REPO_ID] = {MANIFEST: content}
    assert cause in push(small_release, "--public", status=2)
    assert (hub.downloads, hub.commit_count) == (expected_downloads, 0)
