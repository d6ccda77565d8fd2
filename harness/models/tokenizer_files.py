"""Selects the files that define the tokenizer and chat template of a base model with an optional adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from .checkpoints import RECORD_FILE
from .files import DEFAULT_CHAT_TEMPLATE, find_tokenizer_files, has_vocabulary, read_json

LEGACY_CHAT_TEMPLATE = "chat_template.json"  # written by processors; transformers' tokenizers do not read it


def select_directories(base: Path, adapter: Path | None) -> list[Path]:
    """Return the directories that hold the tokenizer's files. Files in a later directory take precedence."""
    if not (adapter and find_tokenizer_files(adapter)):
        return [base]
    has_config = (adapter / "tokenizer_config.json").exists()
    is_complete = (adapter / "tokenizer.json").exists() or (has_config and has_vocabulary(adapter))
    return [adapter] if is_complete else [base, adapter]


def select_default_directory(base: Path, adapter: Path | None) -> Path:
    """Return the directory whose tokenizer a run's settings imply unless they have a `tokenizer` entry."""
    return adapter if adapter and (adapter / "tokenizer.json").exists() else base


@contextmanager
def merge_directories(directories: list[Path]) -> Iterator[Path]:
    """Yield the first directory, overlaid with the tokenizer files of the second if there is one."""
    if len(directories) == 1:
        yield directories[0]
        return
    base, adapter = directories
    with TemporaryDirectory(prefix="sdlm-") as merged_directory:
        for name, file in {file.name: file for file in [*base.iterdir(), *find_tokenizer_files(adapter)]}.items():
            Path(merged_directory, name).symlink_to(file.absolute())
        yield Path(merged_directory)


def read_chat_template(directory: Path, adapter: Path | None) -> str | dict[str, str] | None:
    """Return the chat template in `directory`, by transformers' order of precedence and then from the legacy file.

    The legacy file does not apply to an adapter that sdlm trained, which is saved with that template if it used it.
    """
    for name in (DEFAULT_CHAT_TEMPLATE, "chat_template.jinja"):
        if (directory / name).exists():
            return (directory / name).read_text("utf-8")
    legacy_files = [] if adapter and (adapter / RECORD_FILE).exists() else [LEGACY_CHAT_TEMPLATE]
    for name in ("tokenizer_config.json", *legacy_files):
        if (directory / name).exists() and (template := read_json(directory / name).get("chat_template")):
            if isinstance(template, list):
                return {entry["name"]: entry["template"] for entry in template}
            return cast("str | dict[str, str]", template)
    return None


def has_overrides(base: Path, adapter: Path | None) -> bool:
    """Return whether the tokenizer can differ from what transformers loads from the default directory."""
    directory = select_default_directory(base, adapter)
    return select_directories(base, adapter) != [directory] or (directory / LEGACY_CHAT_TEMPLATE).exists()
