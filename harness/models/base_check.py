"""Compares the base model that an adapter names with the model that it is applied to."""

import re
from pathlib import Path

from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.hub import is_repository_id

from .adapters import Adapter
from .files import hash_model_files, locate_model, translate_load_errors
from .language_model import LanguageModel

QUANTIZED_SUFFIX = re.compile(r"(-unsloth)?-bnb-[48]bit$")
HUB_SNAPSHOT = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/[^/]+/?$")


def check_base_model(adapter: Adapter, model: LanguageModel) -> None:
    """Raise InputError if `adapter` was trained on another model than `model`.

    Compare digests if sdlm recorded the base model or it is local, else names, else the weights on the Hub.
    """
    base_name = adapter.base_name
    if adapter.record:
        is_same = adapter.record.settings["base"] == model.digest
    elif base_name and (Path(base_name) / "config.json").is_file():
        is_same = hash_model_files(Path(base_name)) == model.digest
    elif have_same_name(base_name, model.name):
        is_same = True
    elif is_repository_id(normalize_base_name(base_name)) and not Path(model.name).exists():
        is_same = False
    elif base_directory := download_base_model(base_name):
        is_same = have_same_weights(base_directory, model.directory)
    else:
        print_notice(f"The base model of {adapter.name}, {base_name!r}, is unavailable: assuming that it is --model.")
        return
    if not is_same:
        raise InputError(f"{adapter.name} was trained on {base_name}, and {model.name} is another model. Fix --model.")


def download_base_model(base_name: str) -> Path | None:
    """Return the directory of `base_name`, or None unless it is a reachable Hub repository with safetensors weights."""
    repository = normalize_base_name(base_name)
    if not is_repository_id(repository):
        return None
    try:
        directory = locate_model(repository)
    except InputError:
        return None
    return directory if any(directory.glob("*.safetensors")) else None


def normalize_base_name(name: str) -> str:
    """Map a snapshot path in another machine's Hub cache to its repository id. Other names are unchanged."""
    match = HUB_SNAPSHOT.search(name)
    return f"{match[1]}/{match[2]}" if match else name


def have_same_name(first: str, second: str) -> bool:
    """Ignore the owner, the case, and the suffix of a bitsandbytes copy, whose adapters apply to the original."""
    names = {QUANTIZED_SUFFIX.sub("", Path(normalize_base_name(name)).name.lower()) for name in (first, second)}
    return len(names) == 1


def have_same_weights(first: Path, second: Path) -> bool:
    """Compare the first row of each matrix that both models store, whatever their sharding and floating-point type."""
    import torch
    from safetensors import safe_open

    def read_first_rows(directory: Path) -> dict[str, torch.Tensor]:
        rows: dict[str, torch.Tensor] = {}
        for path in directory.glob("*.safetensors"):
            with translate_load_errors(path), safe_open(path, "pt") as file:
                slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
                rows |= {name: tensor[:1] for name, tensor in slices.items() if len(tensor.get_shape()) == 2}
        return {name: row for name, row in rows.items() if row.is_floating_point()}

    def is_equal(left: torch.Tensor, right: torch.Tensor) -> bool:
        tolerance = 0 if left.dtype == right.dtype else max(torch.finfo(row.dtype).eps for row in (left, right))
        return left.shape == right.shape and torch.allclose(left.float(), right.float(), rtol=tolerance, atol=1e-7)

    first_rows, second_rows = read_first_rows(first), read_first_rows(second)
    shared_names = first_rows.keys() & second_rows.keys()
    return bool(shared_names) and all(is_equal(first_rows[name], second_rows[name]) for name in shared_names)
