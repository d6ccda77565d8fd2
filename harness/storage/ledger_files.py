"""The ledger's files, in the user's data directory. Each is written once and atomically, so there is no lock.

ledgers/<content hash>/seen/*.json      one for each configuration that was run on the split with that hash
ledgers/<content hash>/selected/*.json  one for each winner of a selection on it
ledgers/<content hash>/rows/*.npy       the ids of its rows, by which overlapping splits find each other
ledgers/aliases/*.json                  the current key of a configuration that format version 1 keyed differently
"""

from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from sdlm.atomic import write_file_atomically
from sdlm.directories import get_data_directory
from sdlm.errors import InputError
from sdlm.sudoku.hashing import Digests

from ..api.options import Options
from ..api.records import read_record, write_record

FORMAT, FORMAT_VERSION = "sdlm-ledger", 2
WHOLE_SPLIT = "all"  # the name of the row file that has every row
DAMAGE_REMEDY = "Restore this ledger file, or delete it."

type RowIds = NDArray[np.uint64]  # sorted and distinct: the first 8 bytes of each row's class id


class SelectionSummary(msgspec.Struct, frozen=True):
    id: str  # equal for the winners of one selection
    row_count: int
    candidate_count: int
    winner_count: int  # one for each training seed


class LedgerEntry(msgspec.Struct, kw_only=True):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    time: str = msgspec.field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds"))
    policy_name: str = msgspec.field(name="policy")
    key: str = msgspec.field(name="configuration")
    options: Options
    selection: SelectionSummary | None = None  # absent in version 1


class SeenEntry(LedgerEntry, kw_only=True):
    is_selected: bool = msgspec.field(name="selected")  # before the configuration saw any of the split's rows


class SelectionEntry(LedgerEntry, kw_only=True):
    candidate_keys: list[str] = msgspec.field(name="grid")
    candidate_options: list[str] = []  # a hash of each candidate's options; absent in version 1
    runs_directory_id: str = msgspec.field(name="runs_dir")
    given_name: str | None = None  # from `--name`


class Alias(msgspec.Struct, kw_only=True):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    key: str = msgspec.field(name="configuration")


ENTRY_DIRECTORIES = {SeenEntry: "seen", SelectionEntry: "selected"}


def get_ledger_directory() -> Path:
    return get_data_directory() / "ledgers"


def list_files(pattern: str) -> list[Path]:
    return sorted(path for path in get_ledger_directory().glob(pattern) if not path.name.startswith("."))  # temporary


def list_content_hashes() -> set[str]:
    """Return the content hash of every split that has an entry."""
    return {path.parent.name for name in ENTRY_DIRECTORIES.values() for path in list_files(f"*/{name}")}


def read_entries[E: LedgerEntry](entry_class: type[E], content_hashes: set[str]) -> list[E]:
    """Return the entries of the splits with `content_hashes`, oldest first, with aliased keys replaced."""
    directory, aliases = ENTRY_DIRECTORIES[entry_class], read_aliases()
    paths = (path for content_hash in content_hashes for path in list_files(f"{content_hash}/{directory}/*.json"))
    entries = [read_record(path, entry_class, FORMAT_VERSION, DAMAGE_REMEDY) for path in paths]
    for entry in entries:
        entry.key = aliases.get(entry.key, entry.key)
        if isinstance(entry, SelectionEntry):
            entry.candidate_keys = [aliases.get(key, key) for key in entry.candidate_keys]
    return sorted(entries, key=lambda entry: entry.time)


def has_unaliased_entry(key: str) -> bool:
    """Return whether any entry names the configuration `key`, and no alias has replaced that key."""
    if key in read_aliases():
        return False
    selections = read_entries(SelectionEntry, list_content_hashes())
    return bool(list_files(f"*/seen/{key}.json")) or any(key in entry.candidate_keys for entry in selections)


def write_entry(content_hash: str, name: str, entry: LedgerEntry) -> None:
    write_record(get_ledger_directory() / content_hash / ENTRY_DIRECTORIES[type(entry)] / f"{name}.json", entry)


def read_aliases() -> dict[str, str]:
    return {path.stem: read_record(path, Alias, FORMAT_VERSION, DAMAGE_REMEDY).key for path in list_files("aliases/*")}


def write_alias(old_key: str, key: str) -> None:
    write_record(get_ledger_directory() / "aliases" / f"{old_key}.json", Alias(key=key))


def shorten_class_ids(class_ids: Digests) -> RowIds:
    return np.unique(class_ids.view("<u8")[:, 0])


def has_row_ids(content_hash: str, name: str) -> bool:
    return bool(list_files(f"{content_hash}/rows/{name}.npy"))


def read_row_ids(content_hash: str) -> RowIds:
    """Return the known rows of a split. Format version 1 stored none."""
    parts = [np.empty(0, np.uint64)]
    for path in list_files(f"{content_hash}/rows/*.npy"):
        try:
            parts.append(np.load(path))
        except (ValueError, EOFError) as error:
            raise InputError(f"{path} is damaged: {error}. {DAMAGE_REMEDY}") from error
    return parts[1] if len(parts) == 2 else np.unique(np.concatenate(parts))


def write_row_ids(content_hash: str, name: str, row_ids: RowIds) -> None:
    path = get_ledger_directory() / content_hash / "rows" / f"{name}.npy"
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_file_atomically(path) as temporary_path:
        np.save(temporary_path, row_ids)
