"""The cell policy on each backend, checked against the reference loop and timed beside plain vLLM."""

from functools import partial
from itertools import chain
from typing import NamedTuple

import torch

from benchmarks.gpu.setup import Setup, measure_call
from sdlm.console import print_table
from sdlm.harness.models.runtime import release_gpu_memory
from sdlm.harness.models.vllm_engine import EngineManager
from sdlm.harness.policies.cell.answers import Decoding
from sdlm.harness.policies.cell.loader import load_backend
from sdlm.harness.policies.cell.policy import ModelPolicy
from sdlm.harness.policies.loading import resolve_spec
from sdlm.sudoku import Grids
from sdlm.sudoku.generator import generate_minimal_puzzles
from sdlm.sudoku.rng import create_keys
from tests.language_models import compute_reference_logits, load_reference_model

ANSWER_TOKENS = 12  # of a trained policy's typical answer; random weights never stop
LATENT_STEP_COUNTS = (0, 3)
# By how many standard deviations of the float32 reference's logits a selected token may fall short of the best one.
# A wrong token falls short by about 4.
SHORTFALL_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.5}
HEADER = ["backend", "latent steps", "cells/s", "GFLOP/cell", "matmul share", "peak memory", "load and warm-up"]


class Sample(NamedTuple):
    backend: str
    latent_steps: int
    prompts: list[list[int]]
    answers: list[list[int]]


def create_puzzles(count: int, seed: int = 0) -> Grids:
    return generate_minimal_puzzles(create_keys(f"timing {seed}", range(count)))


def load_cell_policy(setup: Setup, backend: str, latent_steps: int, engines: EngineManager) -> ModelPolicy:
    """Return the policy that `sdlm eval` loads, but with answers of a fixed length."""
    options = {"model": str(setup.cell_model / "base"), "adapter": str(setup.cell_model / "adapter")}
    options |= {"prompt": "default", "stage": 3, "latent_steps": latent_steps}
    spec = resolve_spec(options | setup.backend_options[backend])
    model, is_interpreted = spec.load_arguments, backend == "vllm" and setup.device == "cpu"
    decoding = Decoding(latent_steps, frozenset(), max_tokens=1 if is_interpreted else ANSWER_TOKENS)
    complete_prompts = load_backend(spec, decoding, engines)
    return ModelPolicy(model.create_prompter(), 3, decoding, 1024, complete_prompts, model.weights.count_flops())


def select_puzzles(setup: Setup, backend: str, latent_steps: int, seed: int) -> Grids:
    """Return new puzzles for each `seed`, so that vLLM's prefix cache holds none of them."""
    if setup.is_tiny:
        puzzles = create_puzzles(1 if backend == "vllm" else 2, seed)
        puzzles[:, 4:] += puzzles[:, 4:] == 0
        puzzles[:, :2] = 0
        return puzzles
    return create_puzzles(32 if backend == "vllm" and latent_steps else 512, seed)


def time_policy(setup: Setup, backend: str, latent_steps: int) -> tuple[list[list[str]], Sample]:
    """Return the table's rows for one configuration, and some of its answers."""
    engines, puzzles = EngineManager(), select_puzzles(setup, backend, latent_steps, 0)

    def load_and_sample() -> tuple[ModelPolicy, Sample]:
        policy = load_cell_policy(setup, backend, latent_steps, engines)
        prompts = policy.encode_prompts(select_puzzles(setup, backend, latent_steps, 1)[:32])
        answers, cells = policy.complete_prompts(prompts), list(chain.from_iterable(prompts))
        return policy, Sample(backend, latent_steps, [cells[0], cells[-1]], [answers[0], answers[-1]])

    (policy, sample), load_seconds, _ = measure_call(load_and_sample)
    run = measure_call(partial(policy.sets, puzzles))
    cell_count, flops = (puzzles == 0).sum(), run.result.flops.sum()
    rates = [
        f"{cell_count / run.seconds:,.0f}",
        f"{flops / cell_count / 1e9:.3g}",
        setup.format_share(flops, run.seconds),
    ]
    memory = run.peak_memory if backend == "transformers" else ""  # vLLM reserves its share in another process
    rows = [[backend, str(latent_steps), *rates, memory, f"{load_seconds:.0f} s"]]
    if backend == "vllm" and not latent_steps:
        rows.append(["plain vLLM", "0", f"{time_plain_vllm(setup, policy, engines):,.0f}", "", "", "", ""])
    engines.close()
    return rows, sample


def time_plain_vllm(setup: Setup, policy: ModelPolicy, engines: EngineManager) -> float:
    """Return the cells per second of the same engine, with its LoRA and prefix cache, when it is given whole texts."""
    from vllm import SamplingParams

    puzzles = select_puzzles(setup, "vllm", 0, 2)
    texts = [text for grid in puzzles.tolist() for text in policy.prompter.render_prompts(grid, policy.stage)]
    parameters = SamplingParams(temperature=0, max_tokens=policy.decoding.max_tokens, ignore_eos=True)
    lora_request = policy.complete_prompts.__self__.client.lora_request
    generate = partial(engines.engine.generate, texts, parameters, lora_request=lora_request, use_tqdm=False)
    return len(texts) / measure_call(generate).seconds


@torch.no_grad()
def compute_shortfalls(model: torch.nn.Module, sample: Sample) -> torch.Tensor:
    """Return for each token of `sample` how far its logit in `model` is below the best, in standard deviations."""
    shortfalls = []
    for prompt, answer in zip(sample.prompts, sample.answers, strict=True):
        for index, token in enumerate(answer):
            logits = compute_reference_logits(model, prompt + answer[:index], sample.latent_steps)
            shortfalls.append((logits.max() - logits[token]) / logits.std())
    return torch.stack(shortfalls)


def check_samples(setup: Setup, samples: list[Sample]) -> None:
    model = load_reference_model(setup.cell_model / "base", setup.cell_model / "adapter", device=setup.device)
    results = [(sample, compute_shortfalls(model, sample)) for sample in samples]
    print_table(
        ["backend", "latent steps", "tokens equal to the float32 reference's", "distinct", "largest shortfall"],
        [
            [
                sample.backend,
                str(sample.latent_steps),
                f"{(shortfalls == 0).sum()} of {len(shortfalls)}",
                str(len(set(chain.from_iterable(sample.answers)))),
                f"{shortfalls.max():.3f}",
            ]
            for sample, shortfalls in results
        ],
    )
    if not all(shortfalls.max() <= SHORTFALL_TOLERANCES[setup.dtype] for _, shortfalls in results):
        raise SystemExit("A backend selects tokens that the reference loop does not.")


def run_benchmark(setup: Setup) -> None:
    rows, samples = [], []
    for backend in setup.backend_options:
        for latent_steps in LATENT_STEP_COUNTS:
            release_gpu_memory()
            new_rows, sample = time_policy(setup, backend, latent_steps)
            rows, samples = rows + new_rows, [*samples, sample]
    print_table(HEADER, rows)
    check_samples(setup, samples)
