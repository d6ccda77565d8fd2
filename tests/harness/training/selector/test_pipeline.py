import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from sdlm.errors import InputError
from sdlm.harness import cube, evaluate
from sdlm.harness.models.checkpoints import read_checkpoint_record, read_trained_on
from sdlm.harness.sat.dimacs import read_formula
from sdlm.harness.sat.states import State
from sdlm.harness.training import train_cell, train_selector
from tests.harness.policies.selector.checkpoints import PublishedSelector
from tests.harness.policies.selector.loading import load_selector, resolve_selector
from tests.harness.training.vllm_evaluation import evaluate_on_vllm
from tests.language_models import save_tiny_qwen


@pytest.fixture(scope="module")
def checkpoint(formulas, tmp_path_factory):
    return train_selector(data=formulas, output_dir=tmp_path_factory.mktemp("trained"), steps=3).checkpoint


def train_one_step(model, data, output_directory, validation_rows=2):
    options = {"steps": 1, "learning_rate": 1e-9, "accumulation": 1, "validation_rows": validation_rows}
    return train_selector(data=data, output_dir=output_directory, model=model, **options)


def test_checkpoint_runs_on_both_backends(checkpoint, formulas, run_vllm_job, tmp_path):
    options = {"data": formulas, "runs_dir": tmp_path, "model": checkpoint, "dtype": "float32", "budget": 2, "depth": 0}
    (run,) = evaluate(backend="transformers", **options)
    assert (run.scores["overall"]["n"], run.record.exclusions) == (4, {"seen_in_training": 36})
    assert run_vllm_job(evaluate_on_vllm, options, "top") == run.answers()["top"]


def test_cube_splits_on_the_variable_that_the_checkpoint_scores_highest(checkpoint, formulas):
    def find_split_variables(**options):
        return {abs(literals[0]) for literals in cube(formulas / "0.cnf", depth=1, **options).cubes}

    state = State.from_formula(read_formula(formulas / "0.cnf"))
    (variable_scores,) = load_selector(model=checkpoint)([state])
    expected = {state.variables[variable_scores.scores.argmax()]}
    assert find_split_variables(model=checkpoint) == expected != find_split_variables()


def test_training_continues_from_a_selector_checkpoint(checkpoint, write_states, tmp_path):
    states = write_states([{"cnf": f"p cnf 9 1\n{variable} 9 0", "variable": variable} for variable in (1, 2, 3)])
    continued = train_one_step(checkpoint, states, tmp_path).checkpoint
    torch.testing.assert_close(load_file(continued / "model.safetensors"), load_file(checkpoint / "model.safetensors"))
    assert (
        read_checkpoint_record(continued).settings
        == read_checkpoint_record(checkpoint).settings
        == {"max_length": 4096}
    )
    assert {*map(bytes, read_trained_on(checkpoint))} < {*map(bytes, read_trained_on(continued))}


def test_validation_excludes_formulas_that_the_initial_checkpoint_was_trained_on(formulas, tmp_path):
    first = train_selector(data=formulas, output_dir=tmp_path / "first", steps=1, validation_rows=1)
    continued = train_one_step(first.checkpoint, formulas, tmp_path, validation_rows=4)
    assert continued.history[-1].scores["agreement"].row_count == 1


def test_training_continues_from_the_published_layout_with_its_input_format(formulas, tmp_path):
    model = PublishedSelector(class_count=300)
    continued = train_one_step(model.save_checkpoint(tmp_path / "published"), formulas, tmp_path).checkpoint
    expected = {name: tensor for name, tensor in model.state_dict().items() if name != "base.lm_head.weight"}
    torch.testing.assert_close(load_file(continued / "model.safetensors"), expected)
    assert resolve_selector(model=continued).settings["final_newline"]


def test_backbone_with_missing_weights_is_refused(formulas, tmp_path):
    path = save_tiny_qwen(tmp_path / "backbone") / "model.safetensors"
    save_file({name: tensor for name, tensor in load_file(path).items() if "layers.1." not in name}, path)
    with pytest.raises(InputError, match=r"has no weights for layers\.1"):
        train_one_step(path.parent, formulas, tmp_path)


def test_selector_is_refused_as_a_cell_model(checkpoint, small_release, tmp_path):
    with pytest.raises(InputError, match="not a cell policy"):
        train_cell(data=small_release, output_dir=tmp_path, model=checkpoint)


def test_training_learns_labels_and_skips_truncated_ones(write_states, tmp_path):
    """The label is the variable that occurs three times. In every fifth state, it occurs only beyond `max_length`."""
    rng, rows = np.random.default_rng(0), []
    for index in range(300):
        label, *others = rng.permutation(6) + 1
        unrelated_clause = f"{others[3]} {others[4]} 0"
        padding = [unrelated_clause] * 9 if index % 5 == 0 else []
        clauses = [*padding, *(f"{label} {other} 0" for other in others[:3]), unrelated_clause]
        rows.append({"cnf": "p cnf 6 4\n" + "\n".join(clauses), "variable": int(label)})
    last_entry = train_selector(data=write_states(rows), output_dir=tmp_path, steps=150, max_length=16).history[-1]
    assert last_entry.scores["agreement"].value > 3 * last_entry.scores["chance"].value
    assert last_entry.skipped > 0
