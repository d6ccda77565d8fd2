"""Runs many continuations of shared prefixes through an unmodified transformers model.

Each prefix (a grid) has branches (its cells). A position attends to its prefix and to its own branch. That is the tree
mask, computed without the blocks that it would zero. The model's other layers receive one packed sequence, so padding
and finished branches cost them nothing. The host knows every shape, so nothing here waits for the device. The cache is
written in place unless gradients are enabled.

Shapes: G prefixes, C branches of each, T new positions, P prefix positions, S slots of a branch, L of them in use,
H key/value heads, Q query heads for each of those, D the head size, E the hidden size, N packed positions.
A mask is False at padding.
"""

import math
from contextvars import ContextVar
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import cast

import torch
from torch import Tensor
from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

from sdlm.errors import InputError

from ...models.runtime import upload_array
from .attention import AttentionMasks, KeysAndValues, compute_plain_attention
from .batching import find_prefix_length
from .packing import Packing, pack_tokens
from .prompts import Prompts

TREE_ATTENTION = "sdlm_branches"  # the `attn_implementation`
# Arguments that models pass to an attention function and that do not affect its result. Any other must be None.
IGNORED_ARGUMENTS = {"position_ids", "cache_position", "use_cache", "return_dict"}
IGNORED_ARGUMENTS |= {"output_attentions", "output_hidden_states", "output_router_logits"}

# Not an argument of the layers, so that one compiled graph serves every layer and every pass.
current_pass: ContextVar[ForwardPass] = ContextVar("current_pass")


@dataclass
class TreeKVCache:
    model: PreTrainedModel  # uses TREE_ATTENTION
    prefix_layers: list[KeysAndValues]  # (H, G, P, D)
    prefix_mask: Tensor  # (G, P)
    branch_mask: Tensor  # (G, C, L)
    slot_count: int
    branch_layers: list[KeysAndValues] = field(default_factory=list)  # (H, G, C, S, D); the first pass allocates them

    @staticmethod
    def prefill_prompts(model: PreTrainedModel, prompts: Prompts, reserved_slots: int) -> tuple[TreeKVCache, Tensor]:
        """Return the cache for `prompts`, with `reserved_slots` after each, and their last hidden states (prompts, E).

        Each shared prefix is run once.
        """
        prefix_lengths = list(map(find_prefix_length, prompts))
        prefixes = [cells[0][:length] for cells, length in zip(prompts, prefix_lengths, strict=True)]
        root = list(commonprefix(prefixes))
        suffixes = [[cell[length:] for cell in cells] for cells, length in zip(prompts, prefix_lengths, strict=True)]

        empty_mask = torch.zeros((1, 1, 0), dtype=torch.bool, device=model.device)
        cache = TreeKVCache(model, [], empty_mask[0], empty_mask, 0)
        for level in ([root], [prefix[len(root) :] for prefix in prefixes]):
            if any(level):
                cache = cache.create_branches([level], 0)[0].convert_branches_to_prefixes()
        cache, hidden_states = cache.create_branches(suffixes, reserved_slots)
        lengths = torch.tensor([len(suffix) for cells in suffixes for suffix in cells])
        return cache, hidden_states[upload_array(lengths.cumsum(0) - 1, model.device)]

    def create_branches(self, sequences: Prompts, reserved_slots: int) -> tuple[TreeKVCache, Tensor]:
        """Return a cache with `sequences` as the branches of these prefixes, and their hidden states (N, E)."""
        tokens, packing = pack_tokens(sequences, self.model.device)
        prefix_count, branch_count, length = packing.mask.shape
        branch_mask = packing.mask.new_zeros(prefix_count, branch_count, 0)
        cache = TreeKVCache(self.model, *self.expand_prefixes(prefix_count), branch_mask, length + reserved_slots)
        return cache, cache.append_tokens(tokens, packing)

    def expand_prefixes(self, prefix_count: int) -> tuple[list[KeysAndValues], Tensor]:
        """Return the prefixes' layers and mask. A single prefix is broadcast to `prefix_count`."""
        shape = -1, prefix_count, -1, -1
        layers = [KeysAndValues(keys.expand(shape), values.expand(shape)) for keys, values in self.prefix_layers]
        return layers, self.prefix_mask.expand(prefix_count, -1)

    def convert_branches_to_prefixes(self) -> TreeKVCache:
        """Return a cache in which each branch of the only prefix, appended to that prefix, is a prefix."""
        parent_layers, parent_mask = self.expand_prefixes(self.branch_mask.shape[1])
        layers = [KeysAndValues(keys[:, 0], values[:, 0]) for keys, values in self.branch_layers]
        if parent_layers:
            layers = list(map(KeysAndValues.concatenate_positions, parent_layers, layers, strict=True))
        prefix_mask = torch.cat([parent_mask, self.branch_mask[0]], dim=1)
        return TreeKVCache(self.model, layers, prefix_mask, prefix_mask.new_zeros(len(prefix_mask), 0, 0), 0)

    def append_tokens(self, tokens: Tensor, packing: Packing) -> Tensor:
        """Append `tokens` (N,) to the branches, and return their final hidden states (N, E)."""
        self.branch_mask = torch.cat([self.branch_mask, packing.mask], dim=2)
        attention_mask, position_ids = self.compute_attention_inputs(packing)
        embeddings = self.model.get_input_embeddings()(tokens)
        return ForwardPass(self, attention_mask, packing).run_model(embeddings, position_ids)

    def run_latent_steps(self, hidden_states: Tensor, packing: Packing, step_count: int) -> Tensor:
        """Feed `hidden_states` (N, E) back as embeddings `step_count` times, and return the last step's output.

        They belong to the last T positions of each branch, and each is continued separately. The steps use the next
        `step_count * T` slots, which later tokens overwrite.
        """
        if not step_count:
            return hidden_states
        attention_mask, position_ids = self.compute_attention_inputs(packing)
        diagonal = torch.eye(packing.mask.shape[2], dtype=torch.bool, device=packing.mask.device)
        for step in range(1, step_count + 1):
            attention_mask = torch.cat([attention_mask, diagonal.expand(*packing.mask.shape, -1)], dim=3)
            hidden_states = ForwardPass(self, attention_mask, packing).run_model(hidden_states, position_ids + step)
        return hidden_states

    def compute_attention_inputs(self, packing: Packing) -> tuple[Tensor, Tensor]:
        """Return the causal mask (G, C, T, L) and the position ids (N,) of each branch's last T positions."""
        query_count, length = packing.mask.shape[2], self.branch_mask.shape[2]
        causal_mask = self.branch_mask.new_ones(query_count, length).tril(length - query_count)
        attention_mask = self.branch_mask[:, :, None] & causal_mask
        position_ids = self.prefix_mask.sum(dim=1)[:, None, None] + attention_mask.sum(dim=3) - 1
        return attention_mask, packing.pack_positions(position_ids)


class ForwardPass:
    """One call of the model. Its new positions take the last T slots that `attention_mask` (G, C, T, L) covers."""

    def __init__(self, cache: TreeKVCache, attention_mask: Tensor, packing: Packing) -> None:
        self.cache, self.layer_index = cache, 0
        self.masks = AttentionMasks(cache.prefix_mask, attention_mask, packing, cache.model.dtype)
        query_count, length = attention_mask.shape[2:]
        self.key_count = cache.prefix_mask.shape[1] + length
        first_slots = packing.indices // query_count * cache.slot_count + (length - query_count)
        self.slot_indices = first_slots + packing.indices % query_count

    def run_model(self, embeddings: Tensor, position_ids: Tensor) -> Tensor:
        """Return the final hidden states (N, E) for `embeddings` of the same shape."""
        config = self.cache.model.config.get_text_config()
        if find_mask_window(config) < self.key_count:
            raise create_unsupported_error("its sliding window or attention chunk is shorter than the prompt")
        with current_pass.set(self):
            hidden_states: Tensor = self.cache.model.base_model(
                inputs_embeds=embeddings[None], position_ids=position_ids[None], use_cache=False
            ).last_hidden_state
        if self.layer_index != config.num_hidden_layers:
            cause = "it has a layer that is not attention, or does not accept a custom attention"
            raise create_unsupported_error(cause)
        return hidden_states[0]

    def compute_attention(self, query: Tensor, new: KeysAndValues, scale: float, dropout: float) -> Tensor:
        """Cache the next layer's `new` keys and values (H, N, D). Return its output for `query` (N, H * Q, D)."""
        cache, index = self.cache, self.layer_index
        if index == len(cache.branch_layers):
            shape = len(new.keys), *cache.branch_mask.shape[:2], cache.slot_count
            cache.branch_layers.append(KeysAndValues(*(tensor.new_zeros(*shape, tensor.shape[2]) for tensor in new)))
        branches = KeysAndValues(*map(self.write_slots, cache.branch_layers[index], new, strict=True))
        cache.branch_layers[index] = branches
        prefixes = cache.prefix_layers[index] if cache.prefix_layers else None
        self.layer_index += 1
        fused_attention = getattr(cache.model, "fused_attention", None)  # set by `switch_fused_attention`
        if fused_attention and not (dropout or torch.is_grad_enabled()):
            return cast(Tensor, fused_attention(query, prefixes, branches, self.masks, scale))
        return compute_plain_attention(query * scale, prefixes, branches, self.masks, dropout)

    def write_slots(self, slots: Tensor, new: Tensor) -> Tensor:
        """Return `slots` (H, G, C, S, D) with `new` (H, N, D) at the new positions."""
        index_copy = Tensor.index_copy if torch.is_grad_enabled() else Tensor.index_copy_
        return index_copy(slots.flatten(1, 3), 1, self.slot_indices, new).view_as(slots)


def find_mask_window(config: PreTrainedConfig) -> float:
    """Return the shortest window of any layer. Some models apply it only through the mask, which is not built here."""
    attributes = {"sliding_attention": "sliding_window", "chunked_attention": "attention_chunk_size"}
    layer_types = getattr(config, "layer_types", None) or attributes
    windows = [getattr(config, name, None) for layer_type, name in attributes.items() if layer_type in layer_types]
    return min(filter(None, windows), default=math.inf)


def compute_tree_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    is_causal: bool | None = None,
    **other_arguments: object,
) -> tuple[Tensor, None]:
    """Implement transformers' `AttentionInterface`. Raise InputError for any feature that is not implemented."""
    for name, argument in (other_arguments | {"attention_mask": attention_mask}).items():
        if argument is not None and name not in IGNORED_ARGUMENTS:
            raise create_unsupported_error(f"its attention uses `{name}`")
    if not (getattr(module, "is_causal", True) if is_causal is None else is_causal):
        raise create_unsupported_error("its attention is not causal")
    attend = attention_operator if torch.compiler.is_compiling() else attend_in_current_pass
    scale = scaling or query.shape[-1] ** -0.5
    return attend(query[0].transpose(0, 1), key[0], value[0], scale, dropout, sliding_window)[None], None


def attend_in_current_pass(
    query: Tensor, keys: Tensor, values: Tensor, scale: float, dropout: float, sliding_window: int | None
) -> Tensor:
    forward_pass = current_pass.get()
    if sliding_window and sliding_window < forward_pass.key_count:
        raise create_unsupported_error("its sliding window is shorter than the prompt")
    return forward_pass.compute_attention(query, KeysAndValues(keys, values), scale, dropout).contiguous()


def create_unsupported_error(cause: str) -> InputError:
    return InputError(f"The transformers backend cannot run this model: {cause}. Use --backend vllm.")


# The compiler does not trace into an operator. It has no gradient, so only evaluation compiles the layers.
attention_operator = torch.library.custom_op("sdlm::tree_attention", attend_in_current_pass, mutates_args=())
attention_operator.register_fake(lambda query, _, values, *__: query.new_empty(*query.shape[:2], values.shape[2]))
AttentionInterface.register(TREE_ATTENTION, compute_tree_attention)
