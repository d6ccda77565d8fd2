"""Prompts that share their rendering and tokenization equal those that are rendered and tokenized one at a time."""

from functools import cache

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from jinja2 import Environment
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

from sdlm.harness.models.chat import format_conversations
from sdlm.harness.policies.cell.prompts import Prompter
from sdlm.harness.policies.cell.template import Template, read_template
from sdlm.harness.policies.cell.tokenization import PrefixSharingEncoder
from tests.language_models import SMOL

PIECES = ["0", "1", "7", "00", "r", "c", "cell", "e", "\u0301", " ", "  ", "\n", ".", "'", "s", "<", "<a 1 r 1", ">"]
LLAMA_PATTERN = r"'s|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SENTENCEPIECE = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
TOKENIZERS = {  # the model, the normalizer and the pre-tokenizer
    "gpt2": ("BPE", None, pre_tokenizers.ByteLevel(add_prefix_space=False)),
    "roberta": ("BPE", None, pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "llama3": ("BPE", normalizers.NFC(), pre_tokenizers.Split(Regex(LLAMA_PATTERN), "isolated")),
    "digits from the right": ("BPE", None, pre_tokenizers.Split(Regex(r"\d{1,3}(?=(?:\d{3})*(?!\d))|\D"), "isolated")),
    "llama2": ("BPE", SENTENCEPIECE, None),
    "mistral": ("BPE", None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "t5": ("Unigram", normalizers.Strip(), pre_tokenizers.Metaspace()),
    "unigram without words": ("Unigram", SENTENCEPIECE, None),
    "bert": ("WordPiece", normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()),
}
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@cache
def create_encoder(name):
    model_name, normalizer, pre_tokenizer = TOKENIZERS[name]
    tokenizer = Tokenizer(getattr(models, model_name)())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    corpus = map("".join, np.random.default_rng(0).choice(PIECES, (200, 20)).tolist())
    trainer = getattr(trainers, f"{model_name.replace('BPE', 'Bpe')}Trainer")
    tokenizer.train_from_iterator(
        corpus, trainer(vocab_size=150, special_tokens=["[UNK]", "[END]"], show_progress=False)
    )
    tokenizer.add_tokens(["<a 1 r 1>"])
    tokenizer.post_processor = processors.TemplateProcessing("[UNK] $A [END]", None, [("[UNK]", 0), ("[END]", 1)])
    return PrefixSharingEncoder(tokenizer)


@pytest.mark.parametrize("name", TOKENIZERS)
@given(head=TEXTS, add_special_tokens=st.booleans(), seed=st.integers(0, 2**32))
@example(head="", add_special_tokens=False, seed=33493)  # the shared text ends with three spaces
@example(head="cell <a 1 r 1\u0301", add_special_tokens=False, seed=0)
def test_every_kind_of_tokenizer_gives_the_ids_of_the_whole_text(name, head, add_special_tokens, seed):
    encoder, rng = create_encoder(name), np.random.default_rng(seed)
    prefixes = [head + "".join(rng.choice(PIECES, length)) for length in range(10)]
    groups = [[prefix + "".join(rng.choice(PIECES, length)) for length in (2, 0, 1, 3, 5)] for prefix in prefixes]
    groups.append([head + "0", head + ">"])
    expected = [encoder.encode_texts(texts, add_special_tokens) for texts in groups]
    assert encoder.encode_groups(groups, add_special_tokens) == expected


def render_whole_prompts(template_text, tokenizer, grid):
    template = Environment().from_string(template_text)
    empties = [(cell // 9 + 1, cell % 9 + 1) for cell in np.flatnonzero(grid == 0).tolist()]
    variables = {"stage": 2, "rows": grid.reshape(9, 9).tolist(), "empties": empties, "empty_count": len(empties)}
    conversations = [
        [
            {"role": role, "content": "".join(template.blocks[role](template.new_context(variables | cell)))}
            for role in ("system", "user")
            if role in template.blocks
        ]
        for cell in ({"row": row, "column": column, "turn": turn} for turn, (row, column) in enumerate(empties, 1))
    ]
    return format_conversations(tokenizer, conversations)


def create_grids():
    """Return grids whose empty cells overlap, each with another first one, and a full grid."""
    grids = np.random.default_rng(0).integers(1, 10, (8, 81), np.uint8)
    for row, cells in enumerate([[11, 12, 80], [1, 11, 12, 80], [0, 1, 12], [12, 80], [0, 11, 12], [80], [], [9, 12]]):
        grids[row, cells] = 0
    return grids


TEMPLATES = [
    read_template("default"),
    "{% block user %} {% for row in rows %}{{ row | join }}{% endfor %}{{ row }}{{ column }}{{ turn }} {% endblock %}",
    "{% block user %}a{% set n = rows[0][3] %}{% if row > 1 %}{{ n + column }}{% endif %}{{ turn }}{% endblock %}",
    "{% block system %}Row {{ row }}{% endblock %}{% block user %}{{ rows }} column {{ column }}{% endblock %}",
    "{% block system %}{{ rows }}{{ column }}{% endblock %}{% block user %}{{ self.system() }}!{% endblock %}",
    "{% block system %}{{ rows }}{% endblock %}{% block user %}{{ rows[row - 1] }}{{ column }}{% endblock %}",
]
MESSAGE_FORMATS = [
    "{{ m.content }}",
    "{{ m.content | trim }}",
    "{{ m.content | tojson }}",
    "{{ m.content | replace('2', 'two') }}",
    "{{ m.content | reverse }}",
    "{{ m.content[:-1] }}",
    "{{ m.content[-2:] }} {{ m.content }}",
    "{{ m.content }} {{ m.content.count('5') }}",
    "{{ m.content }}{{ m.content }}",
    "{% if 'r2' in m.content %}!{% endif %}{{ m.content }}{% if 'c4' in m.content %}?{% endif %}",
]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(SMOL)


@pytest.mark.parametrize("template_text", TEMPLATES, ids=range(len(TEMPLATES)))
def test_every_template_and_chat_template_gives_the_ids_of_the_whole_prompt(tokenizer, template_text):
    chat_templates = ["{% for m in messages %}<{{ m.role }}>" + text + "\n{% endfor %}>" for text in MESSAGE_FORMATS]
    for tokenizer.chat_template in [None, *chat_templates]:
        prompter, grids = Prompter(Template(template_text, "test"), tokenizer), create_grids()
        texts = [render_whole_prompts(template_text, tokenizer, grid) for grid in grids]
        assert prompter.encode_prompts(grids, 2) == [[tokenizer.encode(text) for text in cells] for cells in texts]


def test_a_known_cell_is_neither_rendered_nor_tokenized_again(monkeypatch):
    prompter = Prompter(Template(read_template("default"), "default"), AutoTokenizer.from_pretrained(SMOL))
    grids = np.array([[0] * 60 + [digit] * 21 for digit in (1, 2)], np.uint8)
    prompter.encode_prompts(grids[:1], 1)
    apply_chat_template, rendered_tails = prompter.apply_chat_template, []

    def record_tails(heads, cell_tails):
        rendered_tails.extend(cell_tails)
        return apply_chat_template(heads, cell_tails)

    monkeypatch.setattr(prompter, "apply_chat_template", record_tails)
    monkeypatch.delattr(PrefixSharingEncoder, "encode_texts")
    assert len(prompter.encode_prompts(grids[1:], 1)[0]) == 60
    assert rendered_tails == [("", "1c1")]
