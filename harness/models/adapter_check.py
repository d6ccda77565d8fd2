"""Checks that a backend would apply all of an adapter, before any weights are loaded.

Both peft and vLLM skip weights that match no module, and would then score the base model under the adapter's name.
"""

from dataclasses import fields

from sdlm.errors import InputError

from .adapters import Adapter, resize_embeddings
from .base_check import check_base_model
from .language_model import LanguageModel

# Settings that both backends apply, or that do not affect inference. Any other must have its default value.
SUPPORTED_SETTINGS = {
    *("r", "lora_alpha", "use_rslora", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("lora_dropout", "task_type", "peft_type", "peft_version", "auto_mapping", "inference_mode", "revision"),
    *("base_model_name_or_path", "fan_in_fan_out", "eva_config", "ensure_weight_tying"),
}
TRANSFORMERS_ONLY_SETTINGS = {"use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias", "bias"}
TRANSFORMERS_ONLY_SETTINGS |= {"velora_config", "monteclora_config"}
# The other values of `init_lora_weights` modify the base model's weights.
SUPPORTED_INITIALIZERS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
VLLM_MODULES = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the valid values of `max_lora_rank`


def check_adapter(adapter: Adapter, model: LanguageModel, backend: str, can_resize: bool = False) -> None:
    """Raise InputError unless `adapter` was trained on `model` and `backend` applies all its settings and weights.

    `can_resize` says that the caller applies `resize_embeddings` to the model.
    """
    check_base_model(adapter, model)
    check_settings(adapter, backend)
    if backend == "vllm":
        check_vllm_limits(adapter)
    check_weights(adapter, model, backend, can_resize)


def check_settings(adapter: Adapter, backend: str) -> None:
    from peft import LoraConfig

    defaults = vars(LoraConfig())
    supported = SUPPORTED_SETTINGS | (TRANSFORMERS_ONLY_SETTINGS if backend == "transformers" else set())
    for name, value in adapter.config.items():
        if name == "init_lora_weights":
            is_supported = value in SUPPORTED_INITIALIZERS
        else:
            is_supported = name in supported or not value or value == defaults.get(name)
        if not is_supported:
            remedy = (
                "Use --backend transformers" if name in TRANSFORMERS_ONLY_SETTINGS else "Merge it into its base model"
            )
            raise InputError(f"{adapter.name} sets {name}={value!r}, which {backend} would not apply. {remedy}.")


def check_vllm_limits(adapter: Adapter) -> None:
    remedy = "Use --backend transformers."
    if adapter.config.get("init_lora_weights") == "nora":
        raise InputError(f"{adapter.name} sets init_lora_weights='nora', which vllm rejects. {remedy}")
    if adapter.rank > VLLM_RANKS[-1]:
        raise InputError(f"{adapter.name} has rank {adapter.rank}, above vLLM's maximum of {VLLM_RANKS[-1]}. {remedy}")


def check_weights(adapter: Adapter, model: LanguageModel, backend: str, can_resize: bool) -> None:
    """Raise InputError unless the weights file has exactly the tensors that peft creates for `adapter` on `model`."""
    actual, expected = adapter.read_shapes(), compute_expected_shapes(adapter, model, can_resize)
    for name in sorted(actual.keys() | expected.keys()):
        if name not in expected and ".base_layer." in name and backend == "transformers":
            continue  # peft saves and loads the base weights of an adapted embedding
        if ".lora_monteclora_sampler." in name and adapter.config.get("monteclora_config"):
            continue  # used only in training, and not created on the meta device
        if name not in expected:
            raise create_mismatch_error(adapter, model, f"{name} matches no module")
        if name not in actual:
            raise create_mismatch_error(adapter, model, f"{name} is missing")
        if actual[name] != expected[name]:
            raise create_mismatch_error(adapter, model, f"{name} has the shape {actual[name]}, not {expected[name]}")
        if backend == "vllm" and name.split(".")[-3] not in VLLM_MODULES:
            raise InputError(f"{adapter.name} has {name}, which vllm would not apply. Use --backend transformers.")


def compute_expected_shapes(adapter: Adapter, model: LanguageModel, can_resize: bool) -> dict[str, tuple[int, ...]]:
    """Return the shape of each tensor that peft would save for `adapter` on `model`, by name."""
    from peft import LoraConfig, get_peft_model, get_peft_model_state_dict

    known_names = {field.name for field in fields(LoraConfig)} - {"base_model_name_or_path", "revision"}
    settings = {name: value for name, value in adapter.config.items() if name in known_names}
    config, meta_model = LoraConfig(**settings | {"task_type": None}), model.create_meta_model()
    if can_resize:
        resize_embeddings(meta_model, adapter.directory)
    try:
        peft_model = get_peft_model(meta_model, config, low_cpu_mem_usage=True)
    except ValueError as error:
        cause = f"its target_modules {adapter.config.get('target_modules')} match no linear layer"
        raise create_mismatch_error(adapter, model, cause) from error
    tensors = get_peft_model_state_dict(peft_model, save_embedding_layers=False)
    if adapter.has_embedding_weights(peft_model):
        stored_shapes = adapter.read_shapes()
        with_embeddings = get_peft_model_state_dict(peft_model, save_embedding_layers=True)
        tensors |= {name: tensor for name, tensor in with_embeddings.items() if name in stored_shapes}
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def create_mismatch_error(adapter: Adapter, model: LanguageModel, cause: str) -> InputError:
    return InputError(f"{adapter.name} does not match {model.name}: {cause}. Check --model and the adapter's files.")
