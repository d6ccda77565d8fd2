"""Loading a selector outside an evaluation."""

from sdlm.harness.models.vllm_engine import EngineManager
from sdlm.harness.policies.loading import load_policy, resolve_spec


def resolve_selector(**options):
    return resolve_spec({"policy": "selector"} | options)


def load_selector(**options):
    return load_policy(resolve_selector(**options), EngineManager()).policy
