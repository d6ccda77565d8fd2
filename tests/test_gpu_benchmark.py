"""The GPU benchmark runs at a tiny size, and its check rejects a wrong token."""

import re

import pytest
from click.testing import CliRunner

pytest.importorskip("peft")


def run_benchmark(*arguments):
    from benchmarks.gpu.__main__ import main

    return CliRunner().invoke(main, ["--tiny", "--no-vllm", *arguments]).output


def test_every_section_runs(small_release):
    output = run_benchmark("--data", str(small_release))
    assert re.findall(r"The (\w+) section took", output) == ["host", "cell", "selector", "training"], output


def test_a_wrong_token_fails_the_benchmark(monkeypatch):
    monkeypatch.setattr(
        "sdlm.harness.policies.cell.decoding.compute_logits", lambda model, states: -model.lm_head(states)
    )
    assert "selects tokens that the reference loop does not" in run_benchmark("cell")
