"""The selector's backends, which map token ids to logits on transformers or on vLLM."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import save_file

from ...models.optimization import Switch, enable_optimizations, switch_compiled_layers
from ...models.runtime import Runtime
from ...models.vllm_engine import EngineManager
from .checkpoint import SelectorCheckpoint
from .network import SelectorHead, SelectorNetwork

type Backend = Callable[[Sequence[list[int]]], torch.Tensor]  # float32 logits on the CPU, one row for each sequence

MAX_PADDING_FRACTION = 0.1  # of a row
PROBE_LENGTH = 1000


def create_transformers_backend(network: SelectorNetwork, runtime: Runtime) -> Backend:
    network.to(runtime.device).eval()

    @torch.no_grad()
    def compute_logits(sequences: Sequence[list[int]]) -> torch.Tensor:
        batches = list(batch_by_length([len(token_ids) for token_ids in sequences], runtime.batch_tokens))
        logits = torch.cat([network([sequences[row] for row in batch]) for batch in batches]).cpu()
        return logits[torch.tensor([row for batch in batches for row in batch]).argsort()]

    return compute_logits


def optimize_network(network: SelectorNetwork) -> list[str]:
    """Compile the layers of `network`, which is in evaluation mode, and return the enabled optimizations."""
    length = min(network.backbone.config.max_position_embeddings, PROBE_LENGTH)
    sequences = [[(index * 7 + row) % 13 for index in range(length - row)] for row in range(4)]

    def compute_probe_states() -> torch.Tensor:  # a batch of one sequence has its own graph
        return torch.cat([network.compute_last_states(batch) for batch in (sequences[1:], sequences[:1])])

    switches: dict[str, Switch] = {"compiled layers": partial(switch_compiled_layers, network.backbone)}
    return enable_optimizations(switches, compute_probe_states)


def batch_by_length(lengths: Sequence[int], batch_tokens: int) -> Iterator[list[int]]:
    """Yield batches of indices of similar `lengths`, each a single row or at most `batch_tokens` after padding.

    The longest come first, so that an out-of-memory error occurs at once or not at all.
    """
    batch: list[int] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        padded_length = lengths[batch[0]] if batch else 0
        if padded_length * (len(batch) + 1) > batch_tokens or lengths[row] < (1 - MAX_PADDING_FRACTION) * padded_length:
            yield batch
            batch = []
        batch.append(row)
    yield batch


def create_vllm_backend(
    checkpoint: SelectorCheckpoint, model_digest: str, runtime: Runtime, max_length: int, engines: EngineManager
) -> Backend:
    """Return a backend whose engine pools the backbone's last token. The head runs in this process."""
    from vllm.config import PoolerConfig

    with TemporaryDirectory(prefix="sdlm-") as directory:
        write_backbone(checkpoint, Path(directory))
        engine = engines.get_engine(
            Path(directory),
            model_digest,
            runtime,
            runner="pooling",
            convert="embed",
            pooler_config=PoolerConfig(task="embed", seq_pooling_type="LAST", use_activation=False),
            max_model_len=max_length,
            max_num_batched_tokens=runtime.batch_tokens,
            max_num_seqs=min(runtime.batch_tokens, 256),
            enable_prefix_caching=False,  # states already differ in their headers
        )
    head = SelectorHead.from_checkpoint(checkpoint).requires_grad_(False)

    def compute_logits(sequences: Sequence[list[int]]) -> torch.Tensor:
        prompts = [{"prompt_token_ids": token_ids} for token_ids in sequences]
        outputs = engine.encode(prompts, pooling_task="embed", use_tqdm=False)
        logits: torch.Tensor = head(torch.stack([output.outputs.data.cpu() for output in outputs]))
        return logits

    return compute_logits


def write_backbone(checkpoint: SelectorCheckpoint, directory: Path) -> None:
    """Save the backbone of `checkpoint` to `directory` as a causal language model, which is what vLLM loads."""
    config = deepcopy(checkpoint.config)
    config.architectures = [type(checkpoint.create_empty_backbone()).__name__.removesuffix("Model") + "ForCausalLM"]
    config.tie_word_embeddings = True  # so that vLLM does not look for lm_head weights
    config.save_pretrained(directory)
    checkpoint.tokenizer.save_pretrained(directory)
    save_file(checkpoint.extract_tensors("base."), directory / "model.safetensors")
