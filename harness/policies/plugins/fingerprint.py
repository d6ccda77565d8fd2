"""The identity of a user's policy. Any one kind of evidence can miss a change, so there are four.

modules  the source of the user's modules that it can import
files    the content of the files that it names, or opens for every batch
state    its code, weights and other variables as they are in memory, which also covers a notebook
probe    its answers to fixed puzzles, which also covers a server behind it
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ...api.spec import FINGERPRINT_SETTINGS, hash_json
from ...api.task import Settings
from ...models.files import hash_model_file
from .adapters import AdaptedPolicy
from .factories import Factory
from .file_access import record_file_access, select_input_files
from .probe import hash_probe_answers
from .sources import UserCode, find_named_files
from .state import Snapshot
from .weights import WeightHasher

POLICY_VARIABLE = "<policy>"
MAX_LISTED_VARIABLES = 200  # in run.json, where they explain a change
# Environment variables that differ between shards or sessions without changing the policy.
LAUNCH_VARIABLES = re.compile(r"CUDA_|SLURM_|RANK|WORLD_SIZE|KEY|TOKEN|SECRET|^HOME$|^TMPDIR$")

# When one process loads a policy again, a global cache that it has filled looks like a constant and reads no file.
_mutated_globals: set[str] = set()
_files_read_once: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by module: each file's hash when it was read


class Fingerprint(NamedTuple):
    settings: Settings  # a hash for each of FINGERPRINT_SETTINGS: the configuration's identity in the ledger
    dependencies: dict[str, str]  # further hashes that must be equal before stored answers are reused
    is_repeatable: bool  # whether the policy gave the same answers twice


def create_and_fingerprint(
    factory: Factory, model_paths: list[Path], adapt_policy: Callable[[Any], AdaptedPolicy], empties: int | None
) -> tuple[AdaptedPolicy, Fingerprint]:
    """Call `factory` with `model_paths`, and return the result of `adapt_policy` on its policy, and the fingerprint."""
    user_code, weights = UserCode(factory.module), WeightHasher()

    def take_snapshot(roots: dict[str, object]) -> Snapshot:
        snapshot = Snapshot(user_code, weights, model_paths)
        for name, value in roots.items():
            snapshot.add_root(name, value)
        return snapshot

    roots: dict[str, object] = {factory.variable: factory.target}
    before_call = take_snapshot(roots)
    with record_file_access() as all_access:
        roots[POLICY_VARIABLE] = policy = factory.target if factory.is_instance else factory.target(*model_paths)
        before_probe = take_snapshot(roots)
        adapted = adapt_policy(policy)
        first_answers = hash_probe_answers(adapted.probed_policy, empties)
        with record_file_access() as repeated_access:
            probe = first_answers if hash_probe_answers(adapted.probed_policy, empties) == first_answers else None

    # What the policy changes by itself, such as counters, caches and buffers, does not identify it.
    mutated_names = before_call.find_changes(before_probe) | before_probe.find_changes(take_snapshot(roots))
    _mutated_globals.update(name for name in mutated_names if not name.startswith(POLICY_VARIABLE))
    variables = before_probe.select_variables(mutated_names | _mutated_globals)
    strings = {text for variable in variables.values() for text in variable.strings}
    state = {name: variable.digest[:16] for name, variable in variables.items()}
    if probe is None:  # nothing else would reveal a seed or a temperature that is read from the environment
        state |= {
            f"${name}": hash_json(os.environ[name])
            for name in strings & os.environ.keys()
            if not LAUNCH_VARIABLES.search(name)
        }

    sources, library_versions = user_code.follow_imports({factory.module, *before_probe.module_names})
    non_inputs = {*model_paths, *all_access.written_paths}  # `model_paths` are hashed already
    input_files = select_input_files(find_named_files(sources, strings) | repeated_access.read_paths, non_inputs)
    digests = hash_json(hash_files(set(sources))), hash_json(hash_files(input_files)), hash_json(state), probe
    # A file that is read once may be cached by an earlier candidate, so it must not affect the ledger's identity.
    files_read_once = _files_read_once[factory.module]
    files_read_once |= hash_files(select_input_files(all_access.read_paths, non_inputs | input_files))
    dependencies = files_read_once | library_versions | dict(islice(state.items(), MAX_LISTED_VARIABLES))
    return adapted, Fingerprint(dict(zip(FINGERPRINT_SETTINGS, digests, strict=True)), dependencies, probe is not None)


def hash_files(paths: set[Path]) -> dict[str, str]:
    """Return a hash of the contents of `paths` for each base name, which stays equal if their directory moves."""
    digests: dict[str, str] = {}
    for name, digest in sorted((path.name, hash_model_file(path)) for path in paths):
        digests[name] = hash_json([digests.get(name), digest])
    return digests
