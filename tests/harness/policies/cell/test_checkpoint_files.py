"""Every file that is saved with a model or an adapter is applied and identified, or the checkpoint is refused."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from sdlm.errors import InputError
from sdlm.harness.api.options import RuntimeConfig
from sdlm.harness.models.files import hash_model_files
from sdlm.harness.models.language_model import LanguageModel
from sdlm.harness.models.runtime import Runtime
from sdlm.harness.policies.cell.answers import Decoding
from sdlm.harness.policies.cell.decoding import complete_prompts
from sdlm.harness.policies.cell.transformers_backend import load_model
from sdlm.harness.policies.loading import resolve_spec
from sdlm.harness.training.cell.initialization import InitialModel
from sdlm.harness.training.config import CellSettings
from tests.harness.policies.cell.adapter_files import CLI_ARGUMENTS, PROMPT_OPTIONS, edit_config
from tests.language_models import generate_reference_answer, load_reference_model, save_adapter, save_tiny_qwen
from tests.releases import read_directory_files

TEMPLATE = "{% for message in messages %}box {{ message.content }}{% endfor %} row"
DEFAULT_TEMPLATE_PATH = "additional_chat_templates/default.jinja"
TEMPLATE_FILES = {
    "chat_template.jinja": TEMPLATE,
    DEFAULT_TEMPLATE_PATH: TEMPLATE,
    "chat_template.json": json.dumps({"chat_template": TEMPLATE}),
    "tokenizer_config.json": json.dumps({"chat_template": TEMPLATE, "eos_token": "<|im_end|>"}),
}


def get_settings(**options):
    return resolve_spec({"policy": "cell", "backend": "transformers"} | PROMPT_OPTIONS | options).settings


def write_file(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def save_vocabulary_and_merges(base, directory):
    """Save the tokenizer of `base` as transformers 4 did without a fast tokenizer."""
    tokenizer = LanguageModel.from_name(str(base), False).load_tokenizer()
    tokenizer.save_pretrained(directory)
    tokenizer.backend_tokenizer.model.save(str(directory))
    (directory / "tokenizer.json").unlink()


@pytest.mark.parametrize("name", ["latent_cot_state.pt", "fixed_slot_latent_state.pt", "latent_seed_state.pt"])
def test_the_state_of_another_latent_mode_is_refused(qwen, adapter_copy, tmp_path, name):
    for option, directory in (("adapter", adapter_copy), ("model", shutil.copytree(qwen, tmp_path / "merged"))):
        torch.save({}, directory / name)
        with pytest.raises(InputError, match=f"has {name}"):
            get_settings(**{option: directory})


def test_hub_repositories_get_the_same_checks(sdlm, hub, small_release, qwen, adapter_copy, tmp_path):
    def run_eval(*arguments, status=0):
        common_arguments = ["--data", small_release, *CLI_ARGUMENTS, "--backend", "transformers", "--json"]
        return sdlm("eval", *common_arguments, *arguments, env=hub.env, status=status)

    hub.repositories["lab/latent"] = {f"run/{name}": data for name, data in read_directory_files(adapter_copy).items()}
    hub.repositories["lab/latent"]["run/latent_cot_state.pt"] = b"state"
    assert "has latent_cot_state.pt" in run_eval("--adapter", "lab/latent/run", status=2).stderr

    hub.repositories["lab/base"] = read_directory_files(qwen)
    edit_config(adapter_copy, base_model_name_or_path="lab/base")
    other = save_tiny_qwen(tmp_path / "other", seed=1)
    assert "is another model" in run_eval("--adapter", adapter_copy, "--model", other, status=2).stderr

    write_file(adapter_copy / DEFAULT_TEMPLATE_PATH, TEMPLATE)
    hub.repositories["lab/adapter"] = read_directory_files(adapter_copy)
    renamed = shutil.copytree(qwen, tmp_path / "renamed")
    AutoModelForCausalLM.from_pretrained(qwen, dtype="bfloat16").save_pretrained(renamed)
    result = run_eval("--adapter", "lab/adapter", "--model", renamed)
    settings = json.loads(result.stdout)["runs"][0]["settings"]
    assert settings["adapter"] == hash_model_files(adapter_copy) and "tokenizer" in settings
    assert "unavailable" not in result.stderr


@pytest.mark.parametrize("name", TEMPLATE_FILES)
def test_an_adapters_chat_template_applies_without_a_vocabulary(qwen, adapter_copy, name):
    assert "tokenizer" not in get_settings(adapter=adapter_copy)
    write_file(adapter_copy / name, TEMPLATE_FILES[name])
    assert LanguageModel.from_name(str(qwen), False).load_tokenizer(adapter_copy).get_chat_template() == TEMPLATE
    assert "tokenizer" in get_settings(adapter=adapter_copy)


def test_an_adapters_chat_template_applies_without_tokenizer_json(qwen, adapter_copy, tmp_path):
    save_vocabulary_and_merges(qwen, adapter_copy)
    assert "tokenizer" not in get_settings(adapter=adapter_copy)  # the prompts are the base model's
    write_file(adapter_copy / "chat_template.jinja", TEMPLATE)
    assert "tokenizer" in get_settings(adapter=adapter_copy)

    initial_model = InitialModel.from_settings(
        CellSettings(model=str(qwen), adapter=str(adapter_copy), prompt="default"), "cpu"
    )
    initial_model.save_model(initial_model.load_model(), tmp_path / "trained")
    assert (
        LanguageModel.from_name(str(qwen), False).load_tokenizer(tmp_path / "trained").get_chat_template() == TEMPLATE
    )


def test_a_models_legacy_chat_template_applies(qwen, tmp_path):
    base = shutil.copytree(qwen, tmp_path / "base")
    (base / "chat_template.jinja").unlink()
    write_file(base / "chat_template.json", TEMPLATE_FILES["chat_template.json"])
    assert LanguageModel.from_name(str(base), False).load_tokenizer().chat_template == TEMPLATE
    assert "tokenizer" in get_settings(model=base)


@pytest.mark.parametrize(
    "name",
    [DEFAULT_TEMPLATE_PATH, "spiece.model", "tekken.json", "pytorch_model-00002-of-00002.bin", "shards/a.weights"],
)
def test_a_file_that_changes_answers_changes_the_digest(tmp_path, name):
    write_file(tmp_path / "model.safetensors.index.json", json.dumps({"weight_map": {"a": "shards/a.weights"}}))
    write_file(tmp_path / name, "0")
    original_digest = hash_model_files(tmp_path)
    write_file(tmp_path / name, "1")
    assert hash_model_files(tmp_path) != original_digest


def test_unused_files_do_not_change_the_digest(qwen, tmp_path):
    base = shutil.copytree(qwen, tmp_path / "base")
    for name in ("additional_chat_templates/tool_use.jinja", "spiece.model", "pytorch_model.bin"):
        write_file(base / name, "unused")
    assert hash_model_files(base) == hash_model_files(qwen)


def check_reference_tokens(base, adapter):
    assert get_settings(adapter=adapter)["adapter"] == hash_model_files(adapter)
    prompts, decoding = [[5, 6, 7], [5, 8]], Decoding(1, frozenset(), max_tokens=4)
    model = load_model(base, adapter, Runtime("transformers", "float32", "cpu", 9999, {}, False))
    expected, unadapted = (
        [generate_reference_answer(reference, prompt, decoding) for prompt in prompts]
        for reference in (load_reference_model(base, adapter), load_reference_model(base))
    )
    assert complete_prompts(model, [prompts], decoding, 9999) == expected != unadapted


@pytest.mark.parametrize(
    "settings",
    [
        {"init_lora_weights": "nora"},
        {"init_lora_weights": "mica"},
        {"velora_config": {"num_groups": 4}},
        {"monteclora_config": {"num_samples": 2}},
    ],
    ids=str,
)
def test_settings_that_affect_only_training_are_accepted(qwen, tmp_path, settings):
    check_reference_tokens(qwen, save_adapter(qwen, tmp_path, **settings))


def test_saved_embeddings_are_applied_and_survive_training(qwen, adapter, tmp_path):
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(qwen), adapter)
    embedding = model.get_input_embeddings().weight.data.neg_()
    model.save_pretrained(tmp_path / "saved", save_embedding_layers=True)
    check_reference_tokens(qwen, tmp_path / "saved")
    with pytest.raises(InputError, match="Use --backend transformers"):
        get_settings(adapter=tmp_path / "saved", backend="vllm")

    initial_model = InitialModel.from_settings(
        CellSettings(model=str(qwen), adapter=str(tmp_path / "saved"), prompt="default"), "cpu"
    )
    initial_model.save_model(initial_model.load_model(), tmp_path / "trained")
    assert torch.equal(load_reference_model(qwen, tmp_path / "trained").get_input_embeddings().weight, embedding)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["q_proj", "v_proj"]},
        {"target_modules": ["q_proj", "v_proj"], "modules_to_save": ["embed_tokens", "lm_head"]},
        {"target_modules": ["q_proj", "v_proj", "embed_tokens", "lm_head"]},
    ],
    ids=["saved", "trained", "adapted"],
)
def test_an_adapter_with_added_tokens_matches_peft(qwen, tmp_path, settings):
    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(qwen)
    token_id = base.config.vocab_size + 2
    base.resize_token_embeddings(token_id + 1, mean_resizing=False)
    reference = get_peft_model(base, LoraConfig(init_lora_weights=False, **settings)).eval()
    reference.save_pretrained(tmp_path, save_embedding_layers=True)
    assert get_settings(adapter=tmp_path)["model"] == hash_model_files(qwen)
    with pytest.raises(InputError, match="Use --backend transformers"):
        get_settings(adapter=tmp_path, backend="vllm")

    model = load_model(qwen, tmp_path, Runtime.from_config(RuntimeConfig("transformers", "float32", "cpu")))
    model.set_attn_implementation("eager")
    inputs = {"input_ids": torch.tensor([[3, token_id, 5]]), "use_cache": False}
    torch.testing.assert_close(model(**inputs).logits, reference(**inputs).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("base", ["unsloth/{}-unsloth-bnb-4bit", "/cache/models--lab--{}/snapshots/0abc"])
def test_other_names_of_the_base_model_are_recognized(qwen, adapter_copy, capsys, base):
    edit_config(adapter_copy, base_model_name_or_path=base.format(qwen.name))
    assert get_settings(model=qwen, adapter=adapter_copy)["model"] == hash_model_files(qwen)
    assert "base" not in capsys.readouterr().err
