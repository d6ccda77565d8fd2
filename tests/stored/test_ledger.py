from pathlib import Path

import pytest

from sdlm.harness import evaluate, open_run, select
from tests.stored.fixture_files import ARGUMENTS, FIXTURE_DIRECTORY, find_test_run

SELECTED_CHECKPOINTS = ["looped", "cell", "adapter", "selector"]
# Those checkpoints, the user's policy (also selected), the transformer and the predictions file.
TEST_CONFIGURATION_COUNT = 7


def get_status(run):
    standing = run.to_json()["standing"]
    return standing["selected"], standing["configurations_seen"]


def evaluate_winner(split, policy_name):
    """Evaluate without naming a policy, and return the one run that is not of a reference policy."""
    (winner,) = [run for run in evaluate(split, runs_dir=f"runs/{policy_name}") if run.to_json()["standing"]]
    return winner


def open_test_run(policy_name):
    return open_run(find_test_run(policy_name).relative_to(FIXTURE_DIRECTORY))


@pytest.mark.parametrize(
    ("policy_name", "is_selected"),
    [*((name, True) for name in SELECTED_CHECKPOINTS), ("transformer", False), ("predictions", False)],
)
def test_stored_run_keeps_its_status(policy_name, is_selected):
    assert get_status(open_test_run(policy_name)) == (is_selected, TEST_CONFIGURATION_COUNT)


@pytest.mark.parametrize(
    ("split", "configuration_count"), [("test", TEST_CONFIGURATION_COUNT), ("test_ood_confirm", 1)]
)
@pytest.mark.parametrize("policy_name", SELECTED_CHECKPOINTS)
def test_selection_still_stands(policy_name, split, configuration_count):
    """No configuration has seen `test_ood_confirm`, so the status there is derived from the stored selection."""
    winner = evaluate_winner(split, policy_name)
    assert get_status(winner) == (True, configuration_count)

    options = winner.to_json()["options"]
    for name, expected in ARGUMENTS["evaluate"][policy_name].items():
        if name in ("model", "adapter"):
            assert Path(options[name]).samefile(expected)
        else:
            assert options[name] == expected


def test_losing_candidate_is_unselected_and_increments_the_count():
    (run,) = evaluate("test", runs_dir="runs/looped", **ARGUMENTS["evaluate"]["looped"] | {"steps": 3})
    assert get_status(run) == (False, TEST_CONFIGURATION_COUNT + 1)
    assert get_status(open_test_run("looped")) == (True, TEST_CONFIGURATION_COUNT + 1)


def test_selection_after_seeing_the_test_split_does_not_count():
    select(runs_dir="runs/transformer", **ARGUMENTS["evaluate"]["transformer"])
    assert get_status(evaluate_winner("test", "transformer")) == (False, TEST_CONFIGURATION_COUNT)


def test_user_policy_is_still_counted():
    """A later version may identify a user's policy differently, so its selection is not required to stand."""
    assert evaluate("test", runs_dir="runs/user")
    _, configuration_count = get_status(open_test_run("user"))
    assert configuration_count in (TEST_CONFIGURATION_COUNT, TEST_CONFIGURATION_COUNT + 1)
