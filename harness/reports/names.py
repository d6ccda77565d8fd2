"""Names for the rows of a table: one for several runs, and distinct ones for runs of the same name."""

import re
from collections import Counter
from collections.abc import Callable
from difflib import SequenceMatcher
from functools import reduce

from ..api.spec import FACTORY_OPTION_PREFIX
from ..api.task import Settings
from ..storage.runs import Run
from .methods import Method, get_method

WEIGHT_SETTINGS = ("model", "adapter")  # those that a training seed changes
SERVER_SETTINGS = ("model_version", "served_model", "base_url")
# These identify the weights and the code, mostly by hashes.
IDENTITY_SETTINGS = (*WEIGHT_SETTINGS, "predictions", "source", "modules", "files", *SERVER_SETTINGS)
# These follow from the weights and the other settings.
DERIVED_SETTINGS = ("state", "probe", "tokenizer", "parameters", "seeds_global_generators")
MAX_VALUE_CHARACTERS = 12


def merge_names(names: list[str]) -> str:
    """Return the words and punctuation that `names` share, with `*` for each stretch in which they differ."""

    def merge_tokens(first: list[str], second: list[str]) -> list[str]:
        operations = SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
        return [token for tag, start, end, *_ in operations for token in (first[start:end] if tag == "equal" else "*")]

    return re.sub(r"\*+", "*", "".join(reduce(merge_tokens, (re.findall(r"\w+|\W", name) for name in names))))


def select_readable_settings(settings: Settings) -> Settings:
    """Return the `settings` that a user sets with a flag or `--option`, without hashes and what follows from them."""
    return {name: value for name, value in settings.items() if name not in IDENTITY_SETTINGS + DERIVED_SETTINGS}


# What can tell namesakes apart, most informative first.
ATTRIBUTE_GETTERS: list[Callable[[Run], Settings]] = [
    lambda run: select_readable_settings(run.settings),
    lambda run: {"step": run.record.training.get("step"), "training seed": run.record.training.get("seed")},
    lambda run: {name: run.settings.get(name) for name in IDENTITY_SETTINGS},
    lambda run: {"run": run.path.name[-8:]},
]


def disambiguate_names(runs: list[Run], label_search: bool = True) -> list[Run]:
    """Return `runs` with what differs among namesakes added to the names.

    With `label_search`, runs that search are labeled as such if others do not.
    """
    labels: list[Settings] = [{} for _ in runs]
    for get_attributes in ATTRIBUTE_GETTERS:
        names, attributes = list(map(append_labels, runs, labels, strict=True)), list(map(get_attributes, runs))
        for name in (name for name, count in Counter(names).items() if count > 1):
            indices = [index for index, other_name in enumerate(names) if other_name == name]
            for index in indices:
                labels[index] |= {
                    key: value
                    for key, value in attributes[index].items()
                    if value is not None and any(attributes[other].get(key) != value for other in indices)
                }
    names, is_search = (
        list(map(append_labels, runs, labels, strict=True)),
        [get_method(r) is Method.SEARCH for r in runs],
    )
    if label_search and not all(is_search):
        pairs = zip(names, is_search, strict=True)
        names = [f"{name} [search]" if searches and "search" not in name else name for name, searches in pairs]
    return [run.with_name(name) for run, name in zip(runs, names, strict=True)]


def append_labels(run: Run, labels: Settings) -> str:
    text = ", ".join(
        f"{key.removeprefix(FACTORY_OPTION_PREFIX)} {str(value)[:MAX_VALUE_CHARACTERS]}"
        for key, value in labels.items()
    )
    return f"{run.name} [{text}]" if text else run.name
