import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoTokenizer

from sdlm.errors import InputError
from sdlm.harness import UNPARSABLE
from sdlm.harness.models.language_model import LanguageModel
from sdlm.harness.policies.cell.answers import Grammar, format_answer, parse_answer
from sdlm.harness.policies.cell.prompts import Prompter
from sdlm.harness.policies.cell.template import Template
from tests.language_models import SMOL

GRID = np.array([[0 if cell in (1, 80) else 7 for cell in range(81)]], np.uint8)
ALL_VARIABLES_TEMPLATE = (
    "{% block system %}Stage {{ stage }}{% endblock %}{% block user %}{{ rows[0] | join(' ') }}\n{{ empty_count }}:"
    "{% for r, c in empties %} ({{ r }},{{ c }}){% endfor %} <{{ row }}&{{ column }}> {{ turn }}{% endblock %}"
)


def parse_with_json(text):
    with suppress(ValueError, TypeError):
        ((key, values),) = json.loads(text, object_pairs_hook=tuple)
        are_digits = type(values) is list and all(type(value) is int and 1 <= value <= 9 for value in values)
        if key == "values" and are_digits and len(set(values)) == len(values) and text.strip().startswith("{"):
            return sum(1 << value - 1 for value in values)
    return UNPARSABLE


@given(
    values=st.lists(st.sampled_from([1, 2, 5, 9, 9, 0, 10, 1.0, True, "3", [4]]), max_size=3),
    indent=st.sampled_from([None, 0, 2]),
    edit=st.tuples(st.integers(0, 20), st.sampled_from(["", "", " ", ",", "}", "x", '"a":1,', "\xa0"])),
)
def test_parsing_is_strict_json(values, indent, edit):
    text = json.dumps({"values": values}, indent=indent)
    text = text[: edit[0]] + edit[1] + text[edit[0] :]
    assert parse_answer(text) == parse_with_json(text)


def test_answers_round_trip():
    assert [parse_answer(format_answer(values)) for values in range(512)] == list(range(512))
    assert parse_answer(' {"values": [9, 1]}\n') == 0b100000001
    for text in ("", '{"values":[1]} ok', '{"values":[1],"values":[1]}', '{"values":[1,]}', '```{"values":[1]}```'):
        assert parse_answer(text) == UNPARSABLE


def test_the_grammar_allows_every_answer_and_nothing_else():
    tokenizer, rng = AutoTokenizer.from_pretrained(SMOL), np.random.default_rng(0)
    grammar = Grammar(tokenizer, frozenset([tokenizer.eos_token_id]))
    for answer in Prompter(Template(ALL_VARIABLES_TEMPLATE, "t"), tokenizer).encode_answers(list(range(512))):
        assert len(answer) <= 24 and all(
            token in grammar.get_allowed_tokens(answer[:index]) for index, token in enumerate(answer)
        )
    for _ in range(200):
        tokens = []
        while (token := int(rng.choice(grammar.get_allowed_tokens(tokens)))) != tokenizer.eos_token_id:
            tokens.append(token)
        assert parse_answer(tokenizer.decode(tokens)) != UNPARSABLE


def test_the_automaton_allows_the_tokens_of_the_grammar():
    tokenizer, rng = AutoTokenizer.from_pretrained(SMOL), np.random.default_rng(0)
    grammar = Grammar(tokenizer, frozenset([tokenizer.eos_token_id]))
    token_ids, transitions = grammar.automaton
    for _ in range(200):
        tokens, state = [], 0
        while tokenizer.eos_token_id not in tokens:
            (columns,) = np.nonzero(transitions[state] >= 0)
            assert token_ids[columns].tolist() == grammar.get_allowed_tokens(tokens)
            column = rng.choice(columns)
            tokens, state = [*tokens, int(token_ids[column])], transitions[state, column]


def test_templates_get_every_variable_and_one_bos_token():
    tokenizer = AutoTokenizer.from_pretrained(SMOL, add_bos_token=True)
    prompter, user = (
        Prompter(Template(ALL_VARIABLES_TEMPLATE, "t"), tokenizer),
        "7 0 7 7 7 7 7 7 7\n2: (1,2) (9,9) <9&9> 2",
    )
    chat = f"<|im_start|>system\nStage 3<|im_end|>\n<|im_start|>user\n{user}<|im_end|>\n<|im_start|>assistant\n"
    assert tokenizer.decode(prompter.encode_prompts(GRID, 3)[0][1]) == chat
    tokenizer.chat_template = None
    assert tokenizer.decode(prompter.encode_prompts(GRID, 3)[0][1]) == f"<|im_start|>Stage 3\n\n{user}\n"


def test_a_chat_template_gets_a_fixed_date_and_no_thinking():
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }}{% if enable_thinking is false %} answer{% endif %}"
    assert (
        Prompter(Template(ALL_VARIABLES_TEMPLATE, "t"), tokenizer).render_prompts(GRID[0].tolist(), 1)
        == ["26 Jul 2024 answer"] * 2
    )


def create_weightless_model(directory, model_type, tokenizer_class=None, name="local", **settings):
    AutoConfig.for_model(model_type, **settings).save_pretrained(directory)
    AutoTokenizer.from_pretrained(SMOL).backend_tokenizer.save(str(directory / "tokenizer.json"))
    tokenizer_config = {"tokenizer_class": tokenizer_class or "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
    (directory / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    return LanguageModel(name, directory, "", False)


@pytest.mark.parametrize(
    ("model_type", "name"), [("qwen2", "local"), ("llama", "deepseek-ai/deepseek-coder-1.3b-instruct")]
)
def test_a_wrong_tokenizer_class_is_corrected_for_a_model_and_its_adapter(tmp_path, model_type, name):
    """DeepSeek's models name Llama's class, which would drop their spaces and line breaks."""
    model = create_weightless_model(tmp_path / "base", model_type, "LlamaTokenizerFast", name)
    adapter = shutil.copytree(model.directory, tmp_path / "adapter", ignore=shutil.ignore_patterns("config.json"))
    for tokenizer in (model.load_tokenizer(), model.load_tokenizer(adapter)):
        (ids,) = Prompter(Template(ALL_VARIABLES_TEMPLATE, "t"), tokenizer).encoder.encode_texts(
            ["a cell\n1 2"], add_special_tokens=False
        )
        assert AutoTokenizer.from_pretrained(SMOL).decode(ids) == "a cell\n1 2"


def test_the_mistral_tokenizer_format_is_ignored(tmp_path):
    """transformers prefers it once vLLM has installed mistral-common, and that class has no fast encoder."""
    package = Path(pytest.importorskip("mistral_common").__file__).parent
    model = create_weightless_model(tmp_path, "mistral")
    shutil.copy(min(package.glob("data/tekken*.json")), tmp_path / "tekken.json")
    assert len(Prompter(Template(ALL_VARIABLES_TEMPLATE, "t"), model.load_tokenizer()).encode_prompts(GRID, 1)[0]) == 2


def test_a_multimodal_model_has_the_context_length_of_its_text_config(tmp_path):
    assert (
        create_weightless_model(tmp_path, "gemma3", text_config={"max_position_embeddings": 512}).context_length == 512
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{{ row }}", "needs {% block user %}"),
        ("{% block user %}\n{{ row {% endblock %}", "line 2"),
        ("{% block user %}{{ colum }}{% endblock %}", "'colum' is undefined"),
        ("{% block user %}{{ rows }}{% endblock %}", "does not identify the cell"),
        ("{% block user %}{{ row.__class__.__mro__ }}{% endblock %}", "unsafe"),
    ],
)
def test_an_invalid_template_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Template(text, "custom.jinja")
