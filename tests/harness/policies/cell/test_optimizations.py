"""The GPU optimizations give the reference's results. Without a GPU, Triton's interpreter runs the kernel."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.overrides import TorchFunctionMode
from transformers import AutoConfig, Gemma2Config, LlamaConfig, Qwen2Config

from sdlm.harness.api.options import RuntimeConfig
from sdlm.harness.models.language_model import LanguageModel
from sdlm.harness.models.lora import FusedLoraLinear, create_lora_switch
from sdlm.harness.models.optimization import switch_compiled_layers
from sdlm.harness.models.runtime import Runtime
from sdlm.harness.models.weights import Weights
from sdlm.harness.policies.cell import decoding as decode_loop
from sdlm.harness.policies.cell.decoding import complete_prompts
from sdlm.harness.policies.cell.defaults import apply_gpu_defaults
from sdlm.harness.policies.cell.transformers_backend import compute_probe_states, load_model, optimize_model
from sdlm.harness.policies.selector.checkpoint import read_checkpoint
from sdlm.harness.policies.selector.network import SelectorNetwork
from sdlm.harness.policies.selector.source import SelectorSource
from tests.harness.policies.cell.backend_inputs import RAGGED_TEMPLATE, create_inputs, generate_reference_answers
from tests.harness.policies.selector.checkpoints import PublishedSelector
from tests.language_models import GPU_MARKS, load_reference_model, save_adapter

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def load_tree_model(base, adapter=None, dtype="float32", device=DEVICE):
    return load_model(base, adapter, Runtime("transformers", dtype, device, 9999, {}, False))


def test_fused_attention_gives_the_reference_tokens(qwen):
    """A block of queries spans several branches and a branch several blocks, with padding on both levels."""
    fused_attention = pytest.importorskip("sdlm.harness.policies.cell.fused_attention")
    root = list(range(3, 73))
    prompts = [[[*root, 9, *root[: cell % 3], 80 + cell] for cell in range(34)], [[*root, 7, 8, 5], [*root, 7, 8, 6]]]
    model, decoding = load_tree_model(qwen), replace(create_inputs(qwen, RAGGED_TEMPLATE, 1)[1], max_tokens=2)
    expected = generate_reference_answers(load_reference_model(qwen, device=DEVICE), prompts, decoding)
    assert set(map(len, expected)) == {1, 2}
    model.fused_attention = fused_attention.compute_checked_attention
    assert complete_prompts(model, prompts, decoding, 9999) == expected


def test_all_layers_and_shapes_share_one_compiled_graph(qwen, adapter, monkeypatch):
    counter, compile_function = CompileCounter(), torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile_function(function, backend=counter))
    model, (prompts, decoding) = load_tree_model(qwen, adapter), create_inputs(qwen, RAGGED_TEMPLATE, 1)
    assert not model.use_kernels  # from the Hub
    switch_compiled_layers(model, True)
    expected = generate_reference_answers(load_reference_model(qwen, adapter, device=DEVICE), prompts, decoding)
    assert complete_prompts(model, prompts, decoding, 9999) == expected
    assert counter.frame_count == 1


@pytest.mark.parametrize(
    "dtype", [pytest.param(dtype, marks=GPU_MARKS) for dtype in ("float32", "bfloat16", "float16")]
)
def test_every_optimization_works_on_a_gpu(qwen, adapter, dtype):
    model, (prompts, decoding) = load_tree_model(qwen, adapter, dtype), create_inputs(qwen, RAGGED_TEMPLATE, 2, True)
    assert len(optimize_model(model)) == (1 if dtype == "float32" else 3)
    answers = complete_prompts(model, prompts, decoding, 9999)
    assert complete_prompts(model, prompts, decoding, 9999) == answers
    if dtype == "float32":
        assert answers == generate_reference_answers(
            load_reference_model(qwen, adapter, device=DEVICE), prompts, decoding
        )


def test_an_optimization_that_fails_or_changes_the_results_is_disabled(qwen, monkeypatch, capsys):
    fused_attention = pytest.importorskip("sdlm.harness.policies.cell.fused_attention")

    def attend_with_wrong_scale(query, prefixes, branches, masks, scale):
        return fused_attention.compute_plain_attention(query * scale * 1.1, prefixes, branches, masks, 0)

    monkeypatch.setattr(fused_attention, "compute_fused_attention", attend_with_wrong_scale)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="a missing compiler"))
    model = load_tree_model(qwen, dtype="bfloat16")
    with torch.no_grad():
        expected = compute_probe_states(model)
        assert optimize_model(model) == []
        assert torch.equal(compute_probe_states(model), expected)
    notices = capsys.readouterr().err
    assert "without fused attention, which is slower: its results differ" in notices
    assert "without compiled layers" in notices


@pytest.mark.parametrize("name", ["up_proj", "down_proj"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@torch.no_grad()
def test_a_lora_keeps_the_precision_that_16_bits_would_lose(qwen, tmp_path, name, dtype):
    """`up_proj` narrows in this model, and `down_proj` widens. The products run in float64, to isolate the weights."""
    model = load_tree_model(qwen, save_adapter(qwen, tmp_path, use_rslora=True), dtype, "cpu")
    layer = model.model.layers[0].mlp.get_submodule(name)
    assert layer.lora_A.default.weight.dtype == torch.float32
    update = layer.get_delta_weight("default").double()
    expected = layer.base_layer.weight.double() + update
    create_lora_switch(model)(True)
    fused = model.model.layers[0].mlp.get_submodule(name)
    assert isinstance(fused, FusedLoraLinear)
    actual = fused.double()(torch.eye(update.shape[1], dtype=torch.float64)).T
    assert (actual - expected).norm() < 2**-14 * update.norm()


class ReadCounter(TorchFunctionMode):
    """Counts the calls that need a tensor's values on the host, and so would wait for an accelerator."""

    NAMES = frozenset(
        "item tolist numpy cpu nonzero masked_select masked_scatter unique repeat_interleave equal "  # noqa: SIM905
        "__bool__ __int__ __float__ __index__ __array__".split()
    )
    count = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        is_indexing = function.__name__ in ("__getitem__", "__setitem__")
        indices = torch.utils._pytree.tree_leaves(arguments[1]) if is_indexing else ()
        has_mask_index = any(isinstance(index, torch.Tensor) and index.dtype == torch.bool for index in indices)
        self.count += function.__name__ in self.NAMES or has_mask_index
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize("is_constrained", [False, True])
def test_an_accelerator_is_read_once_in_four_tokens(qwen, adapter, monkeypatch, is_constrained):
    monkeypatch.setattr(decode_loop, "CPU_READ_INTERVAL", decode_loop.ACCELERATOR_READ_INTERVAL)
    model, (prompts, decoding) = load_tree_model(qwen, adapter), create_inputs(qwen, RAGGED_TEMPLATE, 2, is_constrained)
    with ReadCounter() as reads:
        answers = complete_prompts(model, prompts, decoding, 9999)
    assert answers == generate_reference_answers(load_reference_model(qwen, adapter, device=DEVICE), prompts, decoding)
    assert len(set(map(len, answers))) > 1
    assert reads.count == -(-max(map(len, answers)) // 4)


def test_the_selector_reads_nothing_in_its_forward_pass(tmp_path):
    checkpoint = read_checkpoint(SelectorSource.from_name(str(PublishedSelector().save_checkpoint(tmp_path))), False)
    network = SelectorNetwork.from_checkpoint(checkpoint, "float32")
    with ReadCounter() as reads:
        network([[2, 3, 4], [5, 6]])
    assert reads.count == 0


@pytest.mark.parametrize("model_type", ["gemma4", "mistral3"])
def test_a_model_whose_flops_cannot_be_counted_has_none(tmp_path, model_type):
    AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    assert Weights(LanguageModel("model", tmp_path, "", False), None).count_flops() is None


QWEN = Qwen2Config(hidden_size=1536, num_hidden_layers=28, num_attention_heads=12, num_key_value_heads=2)


@pytest.mark.parametrize(
    ("model_config", "options", "expected"),
    [
        (QWEN, {}, ("transformers", 2**17)),
        (LlamaConfig(), {}, ("transformers", 2**13)),  # 7B, with 0.5 MB of keys and values for each token
        (QWEN, {"batch_tokens": 1000}, ("transformers", 1000)),
        (QWEN, {"backend": "vllm"}, ("vllm", 1000)),
        (QWEN, {"engine_options": {"tensor_parallel_size": 2}}, ("vllm", 1000)),
        (Gemma2Config(), {}, ("vllm", 1000)),
        (LlamaConfig(quantization_config={"quant_method": "awq"}), {}, ("vllm", 1000)),
    ],
)
def test_the_defaults_on_a_gpu_depend_on_the_model(model_config, options, expected):
    runtime = Runtime("vllm", "bfloat16", "cuda", 1000, options.get("engine_options", {}), False)
    runtime = apply_gpu_defaults(runtime, RuntimeConfig(**options), model_config)
    assert (runtime.backend, runtime.batch_tokens) == expected
