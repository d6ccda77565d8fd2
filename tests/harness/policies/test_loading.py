import pickle
from dataclasses import replace

import pytest

from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.executors.local import LocalExecutor
from sdlm.harness.policies.loading import resolve_spec
from sdlm.harness.policies.registry import REFERENCE_POLICIES
from sdlm.harness.policies.selector.config import REFERENCE_SELECTORS

OPTIONS_WITHOUT_A_MODEL = [
    *({"policy": name} for name in REFERENCE_POLICIES),
    *({"selector": name} for name in REFERENCE_SELECTORS),
    {"policy": "hidden_singles:make"},
]


def compute_answers(spec, inputs):
    executor = LocalExecutor()
    executor.activate_policy(spec)
    return executor.run_chunk(inputs).drop_columns("seconds")


@pytest.mark.parametrize("options", OPTIONS_WITHOUT_A_MODEL, ids=str)
def test_unpickled_spec_is_equal_and_gives_the_same_answers(options, small_release, monkeypatch, request):
    if "selector" in options:
        pytest.importorskip("pysat")
    monkeypatch.syspath_prepend(request.config.rootpath / "docs/examples")
    spec = resolve_spec(options)
    unpickled_spec = pickle.loads(pickle.dumps(spec))
    assert replace(unpickled_spec, load_arguments=None) == replace(spec, load_arguments=None)
    inputs = load_dataset(small_release, "test").table[:4]
    assert compute_answers(unpickled_spec, inputs) == compute_answers(spec, inputs)
