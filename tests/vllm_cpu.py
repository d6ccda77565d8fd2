"""A vLLM worker for machines without a GPU: the official wheel lacks its CPU kernels, so these are written in torch.

The model runner is the one that GPUs use, with its Triton kernels in the interpreter. The scheduler, prefix cache,
LoRA loading and sampling are also vLLM's. It supports causal attention only, and is slow.
"""

import torch
from torch.nn.functional import scaled_dot_product_attention
from vllm import _cpu_ops
from vllm.lora.ops.torch_ops import lora_ops
from vllm.lora.punica_wrapper import punica_cpu


def store_keys_and_values(keys, values, key_cache, value_cache, slots, *_, **__):
    rows, block_size = (slots >= 0).nonzero()[:, 0], key_cache.shape[2]
    for cache, new in ((key_cache, keys), (value_cache, values)):
        cache[slots[rows] // block_size, :, slots[rows] % block_size] = new[rows]


def compute_attention(
    *, query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **features
):
    assert features["causal"] and features["sliding_window"] == -1 and not features["softcap"]
    assert features["alibi_slopes"] is None and features["s_aux"] is None
    starts = query_start_loc.tolist()
    for start, stop, length, blocks in zip(starts, starts[1:], seq_lens.tolist(), block_table, strict=False):
        used_blocks = blocks[: -(-length // key_cache.shape[2])].long()
        keys, values = (
            cache[used_blocks].transpose(0, 1).flatten(1, 2)[None, :, :length] for cache in (key_cache, value_cache)
        )
        causal_mask = torch.ones(stop - start, length, dtype=torch.bool).tril(length - (stop - start))
        queries = query[start:stop].transpose(0, 1)[None]
        attended = scaled_dot_product_attention(queries, keys, values, causal_mask, scale=scale, enable_gqa=True)
        output[start:stop] = attended[0].transpose(0, 1)


def apply_adapter_weights(inputs, weights, slots):
    """Slot -1 is a request without an adapter."""
    weights = weights.flatten(1, -2)
    outputs = inputs.new_zeros(len(inputs), weights.shape[1])
    for slot in slots[slots >= 0].unique().tolist():
        outputs[slots == slot] = inputs[slots == slot] @ weights[slot].T.to(inputs.dtype)
    return outputs


def shrink_lora(inputs, weights, out, slots, scaling=1.0):
    out[:] = scaling * apply_adapter_weights(inputs.to(out.dtype), weights, slots)


def expand_lora(inputs, weights, out, slots, offset, size, add_inputs=True):
    output_slice = out[:, offset : offset + size]
    output_slice[:] = apply_adapter_weights(inputs, weights, slots) + (output_slice if add_inputs else 0)


for module in (lora_ops, punica_cpu):
    module.bgmv_shrink, module.bgmv_expand_slice = shrink_lora, expand_lora
torch.ops._C.init_cpu_memory_env = lambda nodes: None
torch.ops._C.greedy_argmax = lambda logits: logits.argmax(-1)
_cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
_cpu_ops.cpu_attn_reshape_and_cache = store_keys_and_values
_cpu_ops.cpu_attention_with_kv_cache = compute_attention

from vllm.v1.worker.cpu_worker import CPUWorker  # noqa: E402, F401 (it binds the kernels as it is imported)
