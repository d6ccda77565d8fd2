"""The neural selector on each backend, against one formula at a time through the whole causal model.

The states are those of a search on the release's test puzzles, and all times include tokenizing them.
"""

from functools import partial

import numpy as np
import torch

from benchmarks.gpu.models import QWEN3_06B, TINY_SHAPE, create_selector_model
from benchmarks.gpu.setup import Setup, measure_call
from sdlm.console import print_table
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.models.runtime import release_gpu_memory
from sdlm.harness.models.vllm_engine import EngineManager
from sdlm.harness.policies.loading import load_policy, resolve_spec
from sdlm.harness.sat.heuristics import create_reference_selector
from sdlm.harness.sat.states import State
from sdlm.harness.sat.trees import Tree, run_dpll
from sdlm.harness.tasks.selector_answers import create_root_states
from tests.harness.policies.selector.checkpoints import create_tokenizer

MAX_CHARACTERS = 8192  # so that no state is truncated
ERROR_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.2}  # of the logits, relative to their norm
HEADER = ["backend", "states/s", "speedup", "matmul share", "peak memory", "load and warm-up", "relative error"]


def format_state(state: State) -> str:
    """Return the input of a selector in the published layout."""
    return state.to_formula().format_dimacs() + "\n"


def sample_search_states(setup: Setup, state_count: int) -> list[State]:
    """Return up to `state_count` evenly spaced states from those that a lookahead search queries."""
    queried_states, expert = [], create_reference_selector("lookahead")

    def record_and_score(states):
        queried_states.extend(states)
        return expert(states)

    dataset = load_dataset(setup.release, "test").sample_rows(4 * state_count + 16)
    trees = [Tree(root) for root in create_root_states(dataset.table[dataset.input_kind], dataset.input_kind)]
    run_dpll(trees, record_and_score, 16)
    states = [state for state in queried_states if len(format_state(state)) <= MAX_CHARACTERS]
    return states[:: max(len(states) // state_count, 1)][:state_count]


def time_reference_loop(setup: Setup, states: list[State]) -> tuple[float, np.ndarray, list[str]]:
    """Return the seconds, the scores and the table's row. The first of two runs compiles kernels for each length."""
    with torch.device(setup.device):
        model, tokenizer = (
            create_selector_model(TINY_SHAPE if setup.is_tiny else QWEN3_06B, setup.dtype),
            create_tokenizer(),
        )

    def score_states():
        return [model(format_state(state), tokenizer)[1 : len(state.variables) + 1].float().cpu() for state in states]

    warm_up, run = measure_call(score_states), measure_call(score_states)
    row = [
        "reference loop",
        f"{len(states) / run.seconds:,.1f}",
        "",
        "",
        run.peak_memory,
        f"{warm_up.seconds:.0f} s",
        "",
    ]
    return run.seconds, np.concatenate(run.result), row


def run_benchmark(setup: Setup) -> None:
    states = sample_search_states(setup, 2 if setup.is_tiny else 256)
    lengths = list(map(len, create_tokenizer()(list(map(format_state, states)))["input_ids"]))
    print(f"{len(states)} states of {min(lengths):,} to {max(lengths):,} tokens, {sum(lengths):,} in all")
    baseline_seconds, expected, baseline_row = time_reference_loop(setup, states)
    rows, errors, model = [baseline_row], [], str(setup.selector_model)
    for backend, options in setup.backend_options.items():
        release_gpu_memory()
        engines, spec = EngineManager(), resolve_spec({"policy": "selector", "model": model} | options)
        selector, load_seconds, _ = measure_call(partial(load_policy, spec, engines))
        warm_up, run = (measure_call(partial(selector.policy, states)) for _ in range(2))
        scores = np.concatenate([result.scores for result in run.result])
        errors.append(np.linalg.norm(scores - expected) / np.linalg.norm(expected))
        share = setup.format_share(sum(result.flops for result in run.result), run.seconds)
        rates = [f"{len(states) / run.seconds:,.1f}", f"{baseline_seconds / run.seconds:.2f}x", share]
        memory = run.peak_memory if backend == "transformers" else ""
        rows.append([backend, *rates, memory, f"{load_seconds + warm_up.seconds:.0f} s", f"{errors[-1]:.1e}"])
        engines.close()
        del selector
    print_table(HEADER, rows)
    if not all(error <= ERROR_TOLERANCES[setup.dtype] for error in errors):
        raise SystemExit("A backend's scores differ from the reference loop's.")
