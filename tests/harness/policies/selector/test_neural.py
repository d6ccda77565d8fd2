import pytest

from sdlm.errors import InputError
from sdlm.harness import cube, evaluate
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.models.checkpoints import CheckpointRecord, write_checkpoint_record
from sdlm.harness.sat.dimacs import read_formula
from tests.harness.policies.selector.checkpoints import PublishedSelector
from tests.harness.sat.reference import format_dimacs, generate_3sat


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model_directory(tmp_path):
    return PublishedSelector().save_checkpoint(tmp_path / "model")


@pytest.fixture
def formula_directory(tmp_path):
    (directory := tmp_path / "formulas").mkdir()
    for index, clause_count in enumerate((30, 4, 31, 60, 29)):
        (directory / f"{index}.cnf").write_text(format_dimacs(generate_3sat(clause_count, 12, clause_count)))
    return directory


def test_evaluate_counts_truncated_and_refused_states(model_directory, formula_directory):
    (formula_directory / "wide.cnf").write_text(format_dimacs([range(1, 700)]))
    options = {"policy": "selector", "model": model_directory, "max_length": 100, "backend": "transformers"}
    (run,) = evaluate(data=formula_directory, **options)
    metrics, answers = run.scores["overall"], run.answers().to_pylist()
    assert (metrics["refused"], metrics["solved"]) == (1 / 6, 5 / 6)
    assert answers[-1]["top"] == []
    assert answers[1]["cut"] == 0 < answers[0]["cut"]
    assert max(row["input_tokens"] for row in answers) <= 100
    assert run.get_ledger_status().configurations_seen == 1


def test_cube_with_a_model(model_directory, formula_directory, capsys):
    path, options = formula_directory / "0.cnf", {"model": model_directory, "backend": "transformers"}
    result = cube(path, solve=True, max_length=100, **options)
    assert read_formula(path).is_satisfied_by(result.verdict.model)
    assert "states were truncated" in capsys.readouterr().err
    (formula_directory / "wide.cnf").write_text(format_dimacs([range(1, 602)]))
    with pytest.raises(InputError, match="601 variables"):
        cube(formula_directory / "wide.cnf", **options)
    with pytest.raises(InputError, match="exceeds the context length"):
        cube(path, max_length=5000, **options)


def test_a_record_provides_the_settings_and_excludes_training_formulas(model_directory, formula_directory):
    trained_on = load_dataset(formula_directory, None).compute_class_ids()[:2]
    write_checkpoint_record(model_directory, CheckpointRecord("selector", {"max_length": 64}, {}), trained_on)
    (run,) = evaluate(data=formula_directory, model=model_directory, backend="transformers")
    assert (run.settings["max_length"], run.record.exclusions) == (64, {"seen_in_training": 2})
