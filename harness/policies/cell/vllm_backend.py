"""The vLLM backend. Its prefix cache shares the computation of common prefixes, also between an answer's tokens."""

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING
from uuid import uuid4

import torch
from torch.nn.functional import pad

from sdlm.errors import InputError

from ...models.vllm_client import VllmClient, create_token_requests
from .answers import Decoding
from .batching import split_batches
from .prompts import GridPrompts

if TYPE_CHECKING:
    from vllm import CompletionOutput, PromptType, SamplingParams

LOG_PROBABILITY_TOLERANCES = {"float32": 1e-3, "float16": 0.1, "bfloat16": 0.5}


class VllmBackend:
    def __init__(self, client: VllmClient, decoding: Decoding) -> None:
        self.client, self.decoding, self.runtime = client, decoding, client.runtime
        self.placeholder_id = client.weights.model.text_config.vocab_size - 1
        if decoding.latent_steps:
            self.check_latent_steps()

    def complete_prompts(self, prompts: Iterable[GridPrompts]) -> list[list[int]]:
        """Return the answer's token ids for each of `prompts`, as a flat list in the same order."""
        decoding = self.decoding
        if decoding.latent_steps or decoding.grammar:  # in batches, so that a sequence stays in the prefix cache
            batches = split_batches(prompts, decoding.max_tokens + decoding.latent_steps, self.runtime.batch_tokens)
            return [answer for batch in batches for answer in self.complete_stepwise([*chain.from_iterable(batch)])]
        parameters = create_greedy_parameters(decoding.max_tokens, stop_token_ids=sorted(decoding.stop_token_ids))
        requests = create_token_requests(chain.from_iterable(prompts))
        return [list(output.token_ids) for output in self.client.run_requests(requests, parameters)]

    def complete_stepwise(self, prompts: list[list[int]]) -> list[list[int]]:
        """Return the answers to `prompts`, with a separate request for each token."""
        answers: list[list[int]] = [[] for _ in prompts]
        active, grammar = list(zip(prompts, answers, strict=True)), self.decoding.grammar
        while active:
            parameters = [
                create_greedy_parameters(
                    self.decoding.latent_steps + 1,
                    allowed_token_ids=grammar.get_allowed_tokens(answer) if grammar else None,
                )
                for _, answer in active
            ]
            outputs = self.run_latent_steps([prompt + answer for prompt, answer in active], parameters)
            for (_, answer), output in zip(active, outputs, strict=True):
                answer.append(output.token_ids[-1])
            active = [(prompt, answer) for prompt, answer in active if not self.decoding.is_finished(answer)]
        return answers

    def run_latent_steps(self, sequences: list[list[int]], parameters: list[SamplingParams]) -> list[CompletionOutput]:
        """Return an output for each of `sequences`: a placeholder for each latent step, and then the next token."""
        if not self.decoding.latent_steps:
            return self.client.run_requests(create_token_requests(sequences), parameters)
        # The prefix cache identifies a position by its token, so a real placeholder token must not meet a latent one.
        requests: list[PromptType] = [
            {"prompt_token_ids": ids, "cache_salt": uuid4().hex if self.placeholder_id in ids else "latent"}
            for ids in sequences
        ]
        self.client.engine.collective_rpc("start_latent_steps", args=(self.decoding.latent_steps, self.placeholder_id))
        try:
            return self.client.run_requests(requests, parameters)
        finally:
            self.client.engine.collective_rpc("stop_latent_steps")

    def check_latent_steps(self) -> None:
        """Raise InputError unless latent steps give the probabilities of a request that has their states as embeddings.

        They replace methods of vLLM's model runner, which another architecture or version may use differently.
        """
        prompt, step_count = list(range(1, 12)), self.decoding.latent_steps
        (output,) = self.run_latent_steps([prompt], [create_greedy_parameters(step_count + 1, logprobs=5)])
        states = torch.tensor(self.client.engine.collective_rpc("get_latent_states")[0])
        if len(states) != step_count or list(output.token_ids[:-1]) != [self.placeholder_id] * step_count:
            raise create_latent_step_error("its workers do not see each step")
        request: PromptType = {
            "prompt_token_ids": prompt + [0] * step_count,
            "prompt_is_token_ids": [True] * len(prompt) + [False] * step_count,
            "prompt_embeds": pad(states, (0, 0, len(prompt), 0)).to(getattr(torch, self.runtime.dtype)),
        }
        (expected,) = self.client.run_requests([request], create_greedy_parameters(1, logprobs=5))
        actual_values, expected_values = (
            torch.tensor(sorted(entry.logprob for entry in each.logprobs[-1].values())[-5:])
            for each in (output, expected)
        )
        is_close = torch.allclose(actual_values, expected_values, 0, LOG_PROBABILITY_TOLERANCES[self.runtime.dtype])
        if not (is_close and expected.token_ids[0] in output.logprobs[-1]):
            raise create_latent_step_error("its model does not receive the hidden states as embeddings")


def create_greedy_parameters(max_tokens: int, **parameters: object) -> SamplingParams:
    from vllm import SamplingParams

    return SamplingParams(temperature=0, max_tokens=max_tokens, detokenize=False, ignore_eos=True, **parameters)


def create_latent_step_error(cause: str) -> InputError:
    return InputError(f"Latent steps do not work on this vLLM engine: {cause}. Use --backend transformers.")
