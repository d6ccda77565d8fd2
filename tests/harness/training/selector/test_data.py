import shutil

import pytest

from sdlm.errors import InputError
from sdlm.harness.training import train_selector
from sdlm.harness.training.config import SelectorSettings
from sdlm.harness.training.selector.data import TrainingFormulas
from sdlm.sudoku.rng import create_keys

STATES = [{"cnf": f"p cnf 9 1\n{variable} 9 0", "variable": variable} for variable in (1, 2, 3)]


def load_formulas(path):
    return TrainingFormulas.from_data(path, SelectorSettings())


def test_all_states_of_a_formula_are_in_one_split(write_states):
    rows = [
        {"cnf": f"p cnf 99 1\n{label} {other_variable} 0", "variable": label, "formula": f"f{label}"}
        for label in range(1, 21)
        for other_variable in range(50, 55)
    ]
    data = load_formulas(write_states(rows))
    validation_labels = set(data.validation.table["label"].to_pylist())
    examples = map(data.sample_example, create_keys("test", range(300))[:, None])
    training_labels = {int(state.variables[is_target][0]) for state, is_target in examples}
    assert (len(data.validation.table), len(validation_labels)) == (10, 2)
    assert training_labels == set(range(1, 21)) - validation_labels


def test_puzzle_file_is_refused(small_release):
    with pytest.raises(InputError, match="could be a test split"):
        train_selector(data=small_release / "data/test.parquet")


def test_single_formula_is_refused(formulas):
    with pytest.raises(InputError, match="none to validate"):
        train_selector(data=formulas / "0.cnf")


@pytest.mark.parametrize("split", ["validation", "test"])
def test_directory_of_a_held_out_split_is_refused(formulas, tmp_path, split):
    for name in ("train", split):
        shutil.copytree(formulas, tmp_path / name)
    assert len(load_formulas(tmp_path / "train").class_ids) == 36
    for path in (tmp_path, tmp_path / split):
        with pytest.raises(InputError, match=f"held-out split {split}"):
            load_formulas(path)


def test_states_of_a_held_out_split_are_refused(write_states):
    training_rows = [row | {"split": "train"} for row in STATES]
    assert len(load_formulas(write_states(training_rows)).class_ids) == 2
    for path in (write_states(STATES, "test.jsonl"), write_states([*training_rows, STATES[0] | {"split": "test"}])):
        with pytest.raises(InputError, match="held-out split test"):
            load_formulas(path)
