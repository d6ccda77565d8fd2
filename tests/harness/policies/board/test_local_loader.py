import os
import pickle
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from sdlm.errors import InputError
from sdlm.harness import evaluate
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.models.checkpoints import write_external_record
from sdlm.harness.policies.board.local_backend import LocalBackend
from sdlm.harness.policies.board.policy import parse_replies
from sdlm.harness.policies.loading import resolve_spec
from tests.board_jobs import generate_board_replies
from tests.chat_server import format_lines

SHORT_PROMPT = "{% block user %}{{ rows[0] | join }}{% endblock %}"
REPLY_COLUMNS = ["text", "tokens", "truncated"]
OFFLINE_ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}


@pytest.fixture
def options(qwen, small_release, tmp_path):
    (tmp_path / "prompt.jinja").write_text(SHORT_PROMPT)
    data = {"split": "validation", "data": small_release, "runs_dir": tmp_path / "runs", "limit": 6}
    return data | {"policy": "board", "model": qwen, "prompt": tmp_path / "prompt.jinja", "max_tokens": 6}


def evaluate_replies(options, **changes):
    return evaluate(**options | {"backend": "transformers", "dtype": "float32"} | changes)[0].answers()


def test_truncated_and_unparsable_replies_are_counted(options):
    (run,) = evaluate(**options, backend="transformers")
    token_counts, is_truncated = (run.answers()[name].to_numpy() for name in ("tokens", "truncated"))
    assert 0 < is_truncated.sum() < 6 and (token_counts[is_truncated > 0] == 6).all()
    assert run.scores["overall"]["truncated"] == is_truncated.mean()
    assert (run.scores["overall"]["unparsable"], run.scores["overall"]["solved"]) == (1, 0)


def test_sample_depends_on_its_seed_and_not_on_the_other_rows_or_samples(options):
    def sample_texts(**changes):
        answers = evaluate_replies(options | {"temperature": 1, "samples": 3}, **changes)
        return dict(zip(answers["puzzle"].to_pylist(), answers["sample_texts"].to_pylist(), strict=True))

    texts = sample_texts()
    assert all(len(set(samples)) > 1 for samples in texts.values())
    assert all(samples == texts[puzzle][:2] for puzzle, samples in sample_texts(limit=2, samples=2).items())
    assert all(samples != texts[puzzle] for puzzle, samples in sample_texts(limit=2, seed=1).items())


def test_each_option_is_part_of_the_configuration_and_the_spec_pickles(qwen, adapter, options):
    changes = [{}, {"adapter": adapter}, {"prompt": options["prompt"]}, {"max_tokens": 5}, {"empties": 9}]
    changes += [{"temperature": 1}, {"temperature": 1, "seed": 1}, {"temperature": 1, "samples": 2}]
    specs = [resolve_spec({"policy": "board", "model": qwen, "backend": "transformers"} | each) for each in changes]
    assert len({pickle.loads(pickle.dumps(spec)).key for spec in specs}) == len(changes)


def test_recorded_training_rows_are_excluded(options, qwen, tmp_path):
    model, dataset = shutil.copytree(qwen, tmp_path / "model"), load_dataset(options["data"], "validation")
    write_external_record(model, {}, dataset.sample_rows(2).compute_class_ids())
    assert len(evaluate_replies(options, model=model)) == 4


def test_reply_or_prompt_that_exceeds_the_context_is_refused(options):
    with pytest.raises(InputError, match=r"do not fit the model's context of 1,024\. Pass at most \d+"):
        evaluate_replies(options, max_tokens=1024)
    options["prompt"].write_text("{% block user %}{{ puzzle * 20 }}{% endblock %}")
    with pytest.raises(InputError, match="Shorten the template"):
        evaluate_replies(options, max_tokens=None)


def test_default_limit_is_reduced_to_the_context(qwen):
    def fill_limit(requests):
        return [[len(request.prompt)] * request.max_tokens for request in requests]

    tokenizer = AutoTokenizer.from_pretrained(qwen)
    tokenizer.chat_template = None
    backend = LocalBackend(tokenizer, frozenset(), 4096, 20, fill_limit)
    (reply,) = backend.generate_replies([[{"role": "user", "content": "123"}]], [0])
    assert (reply.token_count, reply.is_truncated) == (16, True)


@pytest.mark.parametrize(
    ("prompt_end", "reply_start", "has_board"),
    [("<think>\n", "", False), ("<think>\n", "</think>", True), ("<think></think>", "", True), ("", "", True)],
)
def test_grid_in_reasoning_that_the_chat_template_opened_is_not_an_answer(prompt_end, reply_start, has_board, qwen):
    tokenizer = AutoTokenizer.from_pretrained(qwen)
    tokenizer.chat_template = "{{ messages[0].content }}" + prompt_end
    tokens = tokenizer.encode(reply_start + format_lines("123456789" * 9))
    backend = LocalBackend(tokenizer, frozenset(), 200, 1024, lambda _: [tokens])
    assert parse_replies(backend.generate_replies([[{"role": "user", "content": "1"}]], [0])).boards.any() == has_board


def test_vllm_gives_the_greedy_replies_of_transformers_and_seeded_samples(options, adapter, run_vllm_job):
    options |= {"limit": 2, "max_tokens": 3}
    if not torch.cuda.is_available():  # on a GPU, vLLM cannot apply an adapter in float32
        options["adapter"] = adapter
    expected = evaluate_replies(options)
    policy_options = {name: options[name] for name in options.keys() - {"split", "data", "runs_dir", "limit"}}
    puzzles, sampling = expected["puzzle"].to_pylist(), {"temperature": 2, "max_tokens": 1, "samples": 2}
    cases = [({}, puzzles), (sampling, puzzles), (sampling, puzzles[1:])]
    greedy, sampled, sampled_alone = run_vllm_job(generate_board_replies, policy_options, cases)
    assert greedy.select(REPLY_COLUMNS) == expected.select(REPLY_COLUMNS)
    assert len(np.unique(sampled["sample_texts"].to_pylist())) > 2
    assert sampled["sample_texts"][1] == sampled_alone["sample_texts"][0]


def test_transformers_serve_gives_the_replies_of_the_transformers_backend(options, qwen, tmp_path):
    model = shutil.copytree(qwen, tmp_path / "model")
    (model / "generation_config.json").write_text('{"eos_token_id": 2}')  # the server would apply the penalty
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model, "--device", "cpu"]
    command += ["--host", "127.0.0.1", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    with subprocess.Popen(command, env=os.environ | OFFLINE_ENVIRONMENT, start_new_session=True, **pipes) as process:
        try:
            expected = evaluate_replies(options, model=model)
            url = next(match[1] for line in process.stdout if (match := re.search(r"running on (http\S+\d)", line)))
            (run,) = evaluate(**options | {"model": model}, backend="openai", base_url=f"{url}/v1")
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert run.answers().select(REPLY_COLUMNS) == expected.select(REPLY_COLUMNS)
