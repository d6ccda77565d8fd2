"""A new kind of policy needs one package and one registry line."""

import os
import re
import shutil
from functools import partial
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[3]
REGISTRY_LINE = '    "singles": PolicyKind("singles", "SinglesConfig"),\n'


@pytest.fixture(scope="module")
def source_copy(tmp_path_factory):
    """A directory that on PYTHONPATH replaces `sdlm.harness` with a copy that has the example policy.

    The other packages are not copied, because their kernels would be compiled again at a new path.
    """
    directory = tmp_path_factory.mktemp("source")
    shutil.copytree(PROJECT_ROOT / "harness", directory / "harness")
    (directory / "sitecustomize.py").write_text(f"import sdlm\nsdlm.__path__.insert(0, {str(directory)!r})\n")

    shutil.copytree(PROJECT_ROOT / "docs/examples/singles_policy", directory / "harness/policies/singles")
    registry_path = directory / "harness/policies/registry.py"
    source, match_count = re.subn(r"(?m)^POLICY_KINDS = \{.*\n", r"\g<0>" + REGISTRY_LINE, registry_path.read_text())
    assert match_count == 1
    registry_path.write_text(source)
    return directory


@pytest.fixture
def sdlm(sdlm, source_copy):
    return partial(sdlm, env={"PYTHONPATH": os.pathsep.join(map(str, (PROJECT_ROOT, source_copy)))})


def test_help_lists_the_new_option_under_its_own_heading(run_command):
    section = run_command("eval --help").stdout.partition("\nSingles policy options:\n")[2].partition("\n\n")[0]
    assert [word for word in section.split() if word.startswith("--")] == ["--sweeps"]


def test_eval_scores_the_new_policy_with_its_option(collect_runs):
    (limited,) = collect_runs("eval --split validation --policy singles --sweeps 1")
    (default,) = collect_runs("eval --split validation --policy singles")
    (oracle,) = collect_runs("eval --split validation --policy oracle-1 --mode fill")
    assert (limited["settings"]["sweeps"], default["settings"]["sweeps"]) == (1, 81)
    assert limited["overall"]["solved"] < default["overall"]["solved"] == oracle["overall"]["solved"]


def test_select_sweeps_the_new_option_and_eval_scores_the_winner(collect_runs):
    ranking = collect_runs("select --policy singles --sweeps 1 --sweeps 40")
    assert [run["policy"] for run in ranking] == ["singles sweeps=40", "singles sweeps=1"]
    winner = collect_runs("eval --split test --limit 4")[0]
    assert (winner["policy"], winner["standing"]["selected"]) == ("singles sweeps=40", True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--policy oracle-1 --sweeps 2", "--sweeps does not apply to the policy oracle-1"),
        ("--policy singles --budget 2", "--budget does not apply to the policy singles"),
        ("--policy singles --sweeps 0", "--sweeps must be an integer from 1 to 81"),
    ],
)
def test_invalid_option_is_rejected(run_command, options, message):
    assert message in run_command(f"eval --split validation {options}", status=2).stderr
