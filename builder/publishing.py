"""`push`: publishes a verified release on the Hub as one tagged commit."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError, RepositoryNotFoundError

from sdlm import limits
from sdlm.console import show_progress
from sdlm.errors import InputError
from sdlm.hub import get_http_status, is_repository_id, translate_hub_errors
from sdlm.hub_retries import TransientError, call_hub
from sdlm.keywords import reject_unknown_keywords
from sdlm.release import MANIFEST, read_manifest
from sdlm.verifier import Status, verify

from .records import Manifest

type CommitOperation = CommitOperationAdd | CommitOperationDelete

INITIAL_FILES = {".gitattributes"}  # of a new repository


@dataclass(frozen=True)
class RemoteState:
    """The repository before the push."""

    head: str
    is_private: bool
    files: set[str]
    release_files: set[str]  # the manifest at `head` and the files that it lists
    has_tag: bool  # for the version being pushed
    tagged_manifest: Manifest | None  # None if there is no such tag, or it is not a release


@dataclass(frozen=True)
class PushResult:
    url: str
    tag: str
    private: bool
    files: list[str]  # empty if the Hub already had the release
    removed: list[str]  # the files of an earlier release that this one lacks
    dry_run: bool
    differing_files: list[str] = field(default_factory=list)  # between the release and a tag with the same rows

    def __repr__(self) -> str:
        return f"PushResult(url={self.url!r}, tag={self.tag!r}, private={self.private}, dry_run={self.dry_run})"

    def format_summary(self) -> str:
        repository = f"{self.url} ({'private' if self.private else 'public'})"
        if self.differing_files:
            return (
                f"{repository} already has the same rows as {self.tag}. Nothing changed. Other files differ and were "
                f"not pushed: {', '.join(self.differing_files)}. To publish them, build with a new `version`."
            )
        if not self.files:
            return f"{repository} already has this release as {self.tag}. Nothing changed."
        action = "Would push" if self.dry_run else "Pushed"
        removal = f", removing {', '.join(self.removed)}" if self.removed else ""
        return f"{action} {len(self.files)} files to {repository} as {self.tag}{removal}."


@reject_unknown_keywords
def push(repo_id: str, release: str | Path = "release", public: bool = False, dry_run: bool = False) -> PushResult:
    """Verify the directory `release`, publish it as the Hub dataset `repo_id`, and return what changed.

    A new repository is private unless `public`. An existing one keeps its visibility, and requires `public` if it is
    public. With `dry_run`, the Hub is not modified.
    """
    if not is_repository_id(repo_id):
        raise InputError(f"The repository ID must have the form owner/name, not {repo_id!r}.")
    directory, api = Path(release), HfApi()
    manifest = read_verified_manifest(directory)
    tag, files = manifest["version"], [*manifest["files"], MANIFEST]
    with translate_hub_errors(f"reach {repo_id}", "Nothing was pushed."):
        remote = call_hub(partial(fetch_remote_state, api, repo_id, tag))
    url, is_private = f"{api.endpoint}/datasets/{repo_id}", remote.is_private if remote else not public
    tagged_manifest = remote.tagged_manifest if remote else None
    if tagged_manifest and get_content_hashes(tagged_manifest) == get_content_hashes(manifest):
        return PushResult(url, tag, is_private, [], [], dry_run, find_differing_files(tagged_manifest, manifest))
    if remote:
        check_remote_state(remote, repo_id, manifest, public)
    removed_files = sorted((remote.release_files & remote.files) - set(files)) if remote else []
    if not dry_run:
        operations: list[CommitOperation] = [
            *(CommitOperationAdd(name, directory / name) for name in files),
            *map(CommitOperationDelete, removed_files),
        ]
        with translate_hub_errors(f"push to {repo_id}", "Commits are atomic, so it is safe to push again."):
            commit_id = commit_release(api, repo_id, operations, manifest, remote, is_private)
        with translate_hub_errors(f"tag {repo_id} as {tag}", "The files were committed; push again to add the tag."):
            call_hub(partial(create_tag, api, repo_id, tag, commit_id))
    return PushResult(url, tag, is_private, files, removed_files, dry_run)


def read_verified_manifest(directory: Path) -> Manifest:
    """Return the manifest of `directory`, after checking that it is a complete release that passes verification."""
    manifest = read_manifest(directory)
    if manifest is None:
        raise InputError(f"{directory} is not a release that sdlm built. Run `sdlm build`, or pass one as --release.")
    with show_progress("Verifying"):
        failed_checks = verify(directory).having(Status.FAILED)
    if failed_checks:
        raise InputError(
            f"{directory} fails verification ({', '.join(failed_checks)}), so it was not pushed. See "
            f"`sdlm verify {directory}`."
        )
    for name in manifest["files"]:  # the verifier accepts a release without raw/, and skips the checks that need it
        if not (directory / name).is_file():
            raise InputError(f"{directory} lacks {name}, so it was not pushed. Restore that file, or build it again.")
    return cast(Manifest, manifest)


def get_content_hashes(manifest: Manifest) -> dict[str, str]:
    return {name: split["content_sha256"] for name, split in manifest["splits"].items()}


def find_differing_files(first: Manifest, second: Manifest) -> list[str]:
    names = sorted(first["files"].keys() | second["files"].keys())
    differing_files = [name for name in names if first["files"].get(name) != second["files"].get(name)]
    return differing_files if first == second else [*differing_files, MANIFEST]


def fetch_remote_state(api: HfApi, repo_id: str, tag: str) -> RemoteState | None:
    """Return the state of `repo_id` and its `tag`, or None if the repository does not exist."""
    try:
        info = api.dataset_info(repo_id)
    except RepositoryNotFoundError as error:
        if error.response.status_code == 404:  # the client also raises this for an invalid token
            return None
        raise

    head = str(info.sha)
    has_tag = any(ref.name == tag for ref in api.list_repo_refs(repo_id, repo_type="dataset").tags)
    head_manifest, tagged_manifest = download_manifest(api, repo_id, head), None
    if has_tag:
        tagged_manifest = download_manifest(api, repo_id, str(api.dataset_info(repo_id, revision=tag).sha))
    return RemoteState(
        head=head,
        is_private=bool(info.private),
        files=set(api.list_repo_files(repo_id, repo_type="dataset", revision=head)),
        release_files={*head_manifest["files"], MANIFEST} if head_manifest else set(),
        has_tag=has_tag,
        tagged_manifest=tagged_manifest,
    )


def download_manifest(api: HfApi, repo_id: str, revision: str) -> Manifest | None:
    """Return the manifest at `revision`, or None if that is not a release. An oversized one is not downloaded."""
    try:
        metadata = api.get_hf_file_metadata(url=hf_hub_url(repo_id, MANIFEST, repo_type="dataset", revision=revision))
    except RemoteEntryNotFoundError:
        return None
    try:
        limits.JSON_DOCUMENT.check_amount(metadata.size or 0)
        path = Path(api.hf_hub_download(repo_id, MANIFEST, repo_type="dataset", revision=revision))
        return cast(Manifest | None, read_manifest(path.parents[MANIFEST.count("/")]))
    except ValueError as error:  # the messages of read_manifest name a path in the client's cache
        cause = error.__cause__ if isinstance(error, InputError) else error
        raise InputError(
            f"{MANIFEST} of {repo_id} at {revision[:7]} cannot be read: "
            f"{cause or 'it lacks required fields or has an unsupported format_version'}. Nothing was pushed. "
            "Push to another repository."
        ) from error


def check_remote_state(remote: RemoteState, repo_id: str, manifest: Manifest, allow_public: bool) -> None:
    """Raise InputError if the push would move a tag, be public without `allow_public`, or collide with other files."""
    if remote.has_tag:
        raise InputError(
            f"The tag {manifest['version']} of {repo_id} has other rows, and a tag is never moved. Build with a new "
            "`version` in the protocol file, or push to another repository."
        )
    if not remote.is_private and not allow_public:
        raise InputError(f"{repo_id} is public. Pass --public to publish there, or push to a new repository.")
    for name in sorted(remote.files - remote.release_files):
        if name in (*manifest["files"], MANIFEST) or name.startswith(("data/", "raw/")):
            raise InputError(
                f"{repo_id} contains {name}, which sdlm did not push. Remove it, or push to a new repository."
            )


def commit_release(
    api: HfApi,
    repo_id: str,
    operations: list[CommitOperation],
    manifest: Manifest,
    remote: RemoteState | None,
    is_private: bool,
) -> str:
    """Return the new commit's ID. If `remote` is None, create the repository, and delete it if the commit fails."""
    parent_commit = remote.head if remote else call_hub(partial(create_repository, api, repo_id, is_private))
    try:
        return call_hub(partial(create_commit, api, repo_id, operations, manifest, parent_commit))
    except BaseException:
        if remote is None:
            with suppress(Exception):  # report the commit's error, not the cleanup's
                call_hub(partial(delete_empty_repository, api, repo_id))
        raise


def create_repository(api: HfApi, repo_id: str, is_private: bool) -> str:
    """Return the initial commit. The repository may exist already if an earlier attempt's response was lost."""
    api.create_repo(repo_id, repo_type="dataset", private=is_private, exist_ok=True)
    info = api.dataset_info(repo_id)
    if info.private != is_private or {file.rfilename for file in info.siblings or []} - INITIAL_FILES:
        raise InputError(f"Another process created {repo_id} during this push. Nothing was pushed. Push again.")
    return str(info.sha)


def delete_empty_repository(api: HfApi, repo_id: str) -> None:
    if set(api.list_repo_files(repo_id, repo_type="dataset")) <= INITIAL_FILES:
        api.delete_repo(repo_id, repo_type="dataset")


def create_commit(
    api: HfApi,
    repo_id: str,
    operations: list[CommitOperation],
    manifest: Manifest,
    parent_commit: str,
) -> str:
    """Return the commit's ID. `parent_commit` makes the Hub reject a retry if an earlier attempt was applied."""
    message = f"Release {manifest['version']}"
    try:
        info = api.create_commit(
            repo_id, operations, commit_message=message, repo_type="dataset", parent_commit=parent_commit
        )
    except HfHubHTTPError as error:
        if get_http_status(error) == 409:  # another commit, possibly an earlier attempt, is in progress
            raise TransientError(error) from error
        head = str(api.dataset_info(repo_id).sha)
        if head != parent_commit and download_manifest(api, repo_id, head) == manifest:
            return head
        raise
    return info.oid


def create_tag(api: HfApi, repo_id: str, tag: str, commit_id: str) -> None:
    """The tag may exist already if an earlier attempt's response was lost."""
    api.create_tag(repo_id, tag=tag, revision=commit_id, repo_type="dataset", exist_ok=True)
    if api.dataset_info(repo_id, revision=tag).sha != commit_id:
        raise InputError(
            f"Another process created the tag {tag} of {repo_id} during this push, so commit {commit_id[:7]} has no "
            "tag. Build with a new `version` in the protocol file."
        )
