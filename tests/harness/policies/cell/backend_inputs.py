"""The prompts and expected answers that the tests of both backends share."""

from functools import partial

import numpy as np

from sdlm.harness.api.options import RuntimeConfig
from sdlm.harness.models.language_model import LanguageModel
from sdlm.harness.models.runtime import Runtime
from sdlm.harness.policies.cell.answers import Decoding, Grammar
from sdlm.harness.policies.cell.decoding import complete_prompts
from sdlm.harness.policies.cell.prompts import Prompter
from sdlm.harness.policies.cell.template import Template
from sdlm.harness.policies.cell.transformers_backend import load_model
from tests.language_models import generate_reference_answer

SOLUTION = "123456789456789123789123456234567891567891234891234567345678912678912345912345678"
EMPTY_CELLS = ({3}, {0, 9, 70}, {8, 80})
GRIDS = np.array(
    [[0 if cell in empty else int(digit) for cell, digit in enumerate(SOLUTION)] for empty in EMPTY_CELLS], np.uint8
)
RAGGED_TEMPLATE = "{% block user %}Fill {{ empties }}: r{{ row }}{{ ' and' * column }}{% endblock %}"


def create_inputs(base, template, latent_steps, is_constrained=False):
    """Return the prompts for `GRIDS`, and a decoding."""
    model = LanguageModel.from_name(str(base), False)
    tokenizer = model.load_tokenizer()
    stop_token_ids = model.read_stop_token_ids(tokenizer)
    decoding = Decoding(latent_steps, stop_token_ids, Grammar(tokenizer, stop_token_ids) if is_constrained else None)
    return Prompter(Template(template, "test"), tokenizer).encode_prompts(GRIDS, 2), decoding


def load_transformers_backend(base, adapter, device="cpu"):
    runtime = Runtime.from_config(RuntimeConfig(backend="transformers", dtype="float32", device=device))
    return partial(complete_prompts, load_model(LanguageModel.from_name(str(base), False).directory, adapter, runtime))


def generate_reference_answers(model, prompts, decoding):
    return [generate_reference_answer(model, prompt, decoding) for cells in prompts for prompt in cells]
