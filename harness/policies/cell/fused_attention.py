"""`compute_plain_attention` as one Triton kernel, without gradients. Shapes are as in `tree_attention`.

SDPA would need either a copy of the prefix for each branch, or a dense mask over all the branches of a prefix. Here a
block of queries reads its prefix once, and then only the branches that it belongs to.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator, no-untyped-call"

from dataclasses import replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from .attention import AttentionMasks, KeysAndValues, compute_plain_attention

RELATIVE_TOLERANCE = 0.02  # at each position; bfloat16 rounds by up to 0.004
BLOCK_SIZE = 64  # of queries and of keys


def compute_fused_attention(
    query: Tensor, prefixes: KeysAndValues | None, branches: KeysAndValues, masks: AttentionMasks, scale: float
) -> Tensor:
    """Return the output (N, H * Q, D) for `query` of the same shape. D is a power of 2."""
    head_count, prefix_count, branch_count, slot_count, head_size = branches.keys.shape
    (query_count, length), group_size = masks.branch.shape[2:], query.shape[1] // head_count
    output = query.new_empty(query.shape)
    block_count = triton.cdiv(branch_count * query_count * group_size, BLOCK_SIZE)
    with torch.cuda.device_of(query):  # Triton launches on the current device
        attend_block[block_count, prefix_count, head_count](
            query.contiguous(), output, masks.queries.packed_indices,
            *(tensor.contiguous() for tensor in (*(prefixes or branches), masks.prefix, *branches, masks.branch)),
            scale, masks.prefix.shape[1], branch_count, query_count, length, slot_count,
            head_count, group_size, head_size, BLOCK_SIZE, num_warps=8, num_stages=2,  # 4 warps would spill registers
        )  # fmt: skip
    return output


def compute_checked_attention(
    query: Tensor, prefixes: KeysAndValues | None, branches: KeysAndValues, masks: AttentionMasks, scale: float
) -> Tensor:
    """Return `compute_fused_attention`. Raise ValueError if the plain attention in float32 gives another output."""
    output = compute_fused_attention(query, prefixes, branches, masks, scale)
    float_inputs = prefixes and prefixes.to_float32(), branches.to_float32(), replace(masks, dtype=torch.float32)
    expected = compute_plain_attention(query.float() * scale, *float_inputs, dropout=0)
    if not ((output - expected).norm(dim=(1, 2)) <= RELATIVE_TOLERANCE * expected.norm(dim=(1, 2))).all():
        raise ValueError("its results differ from those of the plain attention")
    return output


@triton.jit(do_not_specialize=["prefix_length", "branch_count", "query_count", "length", "slot_count"])
def attend_block(
    queries, output, packed_indices,
    prefix_keys, prefix_values, prefix_mask, branch_keys, branch_values, branch_mask,
    scale, prefix_length, branch_count, query_count, length, slot_count,
    HEAD_COUNT: tl.constexpr, GROUP_SIZE: tl.constexpr, HEAD_SIZE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Compute BLOCK rows of one prefix and key/value head. A row is a (branch, new position, query head)."""
    prefix, head, lanes = tl.program_id(1).to(tl.int64), tl.program_id(2), tl.arange(0, BLOCK)
    rows, features = tl.program_id(0) * BLOCK + lanes, tl.arange(0, HEAD_SIZE)
    positions, position_count = rows // GROUP_SIZE, branch_count * query_count
    packed = tl.load(packed_indices + prefix * position_count + positions, positions < position_count, -1)
    if tl.max(packed) < 0:
        return
    is_query, query_branches = packed >= 0, positions // query_count
    offsets = ((packed * HEAD_COUNT + head) * GROUP_SIZE + rows % GROUP_SIZE)[:, None] * HEAD_SIZE + features
    query = tl.load(queries + offsets, is_query[:, None], 0.0)
    maximum, total = tl.full([BLOCK], -1e30, tl.float32), tl.zeros([BLOCK], tl.float32)
    weighted = tl.zeros([BLOCK, HEAD_SIZE], tl.float32)
    tree = head * tl.num_programs(1) + prefix

    for start in range(0, prefix_length, BLOCK):
        is_key = start + lanes < prefix_length
        is_visible = tl.load(prefix_mask + prefix * prefix_length + start + lanes, is_key, False)[None, :]
        indices = (tree * prefix_length + start + lanes)[:, None] * HEAD_SIZE + features
        maximum, total, weighted = update_softmax(
            query, prefix_keys + indices, prefix_values + indices, is_key, is_visible, scale, maximum, total, weighted
        )

    stop = (tl.max(tl.where(is_query, query_branches, 0)) + 1) * length
    mask_rows = branch_mask + (prefix * position_count + positions) * length
    for start in range(tl.min(tl.where(is_query, query_branches, branch_count)) * length, stop, BLOCK):
        is_key, key_branches, slots = start + lanes < stop, (start + lanes) // length, (start + lanes) % length
        is_own_branch = is_query[:, None] & (query_branches[:, None] == key_branches[None, :])
        is_visible = tl.load(mask_rows[:, None] + slots[None, :], is_own_branch, False)
        indices = ((tree * branch_count + key_branches) * slot_count + slots)[:, None] * HEAD_SIZE + features
        maximum, total, weighted = update_softmax(
            query, branch_keys + indices, branch_values + indices, is_key, is_visible, scale, maximum, total, weighted
        )
    tl.store(output + offsets, (weighted / total[:, None]).to(query.dtype), is_query[:, None])


@triton.jit
def update_softmax(query, key_pointers, value_pointers, is_key, is_visible, scale, maximum, total, weighted):
    """Add a block of keys to an online softmax: each row's `maximum` score, `total` weight and `weighted` values."""
    keys, values = tl.load(key_pointers, is_key[:, None], 0.0), tl.load(value_pointers, is_key[:, None], 0.0)
    scores = tl.where(is_visible, tl.dot(query, tl.trans(keys), input_precision="ieee") * scale, -1e30)
    new_maximum = tl.maximum(maximum, tl.max(scores, 1))
    weights, decay = tl.exp(scores - new_maximum[:, None]), tl.exp(maximum - new_maximum)
    weighted = weighted * decay[:, None] + tl.dot(weights.to(values.dtype), values, input_precision="ieee")
    return new_maximum, total * decay + tl.sum(weights, 1), weighted
