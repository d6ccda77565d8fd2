"""The vLLM backend. A chunk's requests are submitted together, and the engine batches them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...models.vllm_client import VllmClient, create_token_requests
from .local_backend import Request

if TYPE_CHECKING:
    from vllm import SamplingParams


@dataclass(frozen=True)
class VllmGenerator:
    client: VllmClient
    stop_token_ids: frozenset[int]
    temperature: float

    def generate_tokens(self, requests: list[Request]) -> list[list[int]]:
        prompts = create_token_requests([request.prompt for request in requests])
        outputs = self.client.run_requests(prompts, list(map(self.create_parameters, requests)))
        return [list(output.token_ids) for output in outputs]

    def create_parameters(self, request: Request) -> SamplingParams:
        from vllm import SamplingParams  # not before `start_engine` has configured vLLM's logging

        return SamplingParams(
            temperature=self.temperature,
            seed=request.seed >> 1 if self.temperature else None,  # vLLM stores a signed 64-bit integer
            max_tokens=request.max_tokens,
            stop_token_ids=sorted(self.stop_token_ids),
            ignore_eos=True,
            detokenize=False,
        )
