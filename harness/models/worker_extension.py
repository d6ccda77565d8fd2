"""Runs inside vLLM's workers, to take latent steps and to inspect loaded adapters.

A request with k latent steps generates k + 1 tokens. The first k are a placeholder, and at their positions the model
receives the previous position's final hidden state in place of the embedding. The states never leave the worker.

Every use of vLLM's private API on the worker side is in this module. The client side is in `vllm_engine`.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .runtime import upload_array

if TYPE_CHECKING:
    from vllm.model_executor.models import VllmModelForTextGeneration
    from vllm.v1.worker.gpu.input_batch import InputBatch
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner


class LatentStepHooks:
    """Wraps the two methods of a model runner that come before and after the model. Both are outside CUDA graphs."""

    def __init__(self, runner: GPUModelRunner, step_count: int, placeholder_id: int) -> None:
        self.runner, self.step_count, self.placeholder_id = runner, step_count, placeholder_id
        # By request and step. All are kept, because a request that was preempted computes its positions again.
        self.states: dict[tuple[str, int], Tensor] = {}
        self.original_embed, self.original_sample = runner.model_state.prepare_inputs_embeds, runner.sample
        runner.model_state.prepare_inputs_embeds, runner.sample = self.embed_inputs, self.sample_outputs

    def remove_hooks(self) -> None:
        del self.runner.model_state.prepare_inputs_embeds, self.runner.sample

    def list_scheduled_steps(self, batch: InputBatch) -> Iterator[tuple[str, range]]:
        """Yield each request of `batch` with its scheduled positions, counted from the end of its prompt."""
        starts = batch.num_computed_tokens_np - self.runner.req_states.prompt_len.np[batch.idx_mapping_np]
        steps = map(range, starts.tolist(), (starts + batch.num_scheduled_tokens).tolist(), strict=True)
        return zip(batch.req_ids, steps, strict=True)

    def embed_inputs(self, encoder_inputs: object, batch: InputBatch, *arguments: object) -> Tensor:
        embeddings: Tensor = self.original_embed(encoder_inputs, batch, *arguments)
        latent_states = {
            int(batch.query_start_loc_np[index]) + step - steps.start: self.states[request_id, step]
            for index, (request_id, steps) in enumerate(self.list_scheduled_steps(batch))
            for step in range(max(steps.start, 0), steps.stop)
        }
        if latent_states:
            rows = upload_array(np.array(list(latent_states)), embeddings.device)
            embeddings[rows] = torch.stack(list(latent_states.values()))
        return embeddings

    def sample_outputs(self, hidden_states: Tensor, batch: InputBatch, *arguments: object) -> Any:
        results = self.original_sample(hidden_states, batch, *arguments)
        next_steps = [(request_id, steps.stop) for request_id, steps in self.list_scheduled_steps(batch)]
        self.states.update(zip(next_steps, hidden_states[batch.logits_indices], strict=True))
        is_latent = upload_array(np.array([[step < self.step_count] for _, step in next_steps]), hidden_states.device)
        results[0].sampled_token_ids.masked_fill_(is_latent, self.placeholder_id)
        return results


class WorkerExtension:
    """vLLM adds this as a base class of its worker, whose methods `LLM.collective_rpc` calls by name."""

    get_model: Callable[[], VllmModelForTextGeneration]
    model_runner: GPUModelRunner

    def start_latent_steps(self, step_count: int, placeholder_id: int) -> None:
        self.latent_step_hooks = LatentStepHooks(self.model_runner, step_count, placeholder_id)

    def stop_latent_steps(self) -> None:
        self.latent_step_hooks.remove_hooks()

    def get_latent_states(self) -> list[list[float]]:
        """Return the embeddings of the latent steps, after a single request."""
        hooks = self.latent_step_hooks
        return [state.tolist() for (_, step), state in hooks.states.items() if 0 <= step < hooks.step_count]

    def list_unused_adapter_modules(self, adapter_id: int) -> list[str]:
        """Return the module names in the loaded adapter `adapter_id` that match no layer of this worker."""
        manager = self.get_model().lora_manager
        adapter = manager.get_adapter(adapter_id)
        used_ids = {id(manager._get_lora_layer_weights(adapter, name)) for name in manager.modules}
        return [name for name, weights in adapter.loras.items() if id(weights) not in used_ids]
