import csv
import gc
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numba.core.registry import CPUDispatcher

from sdlm.errors import InputError
from sdlm.harness import compare, evaluate, select
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.policies.loading import resolve_spec
from sdlm.harness.sat.heuristics import HEURISTICS, VariableScores, create_reference_selector
from sdlm.harness.storage.run_writer import RunWriter
from sdlm.harness.tasks.selector import SelectorTask, compute_chance_agreement
from tests.harness.sat.reference import format_dimacs, generate_3sat

pytest.importorskip("pysat")

STATES = [
    {"cnf": "p cnf 9 2\n4 7 0\n-4 9 0\n", "variable": 4},
    {"cnf": "p cnf 9 2\n4 7 0\n-4 9 0\n", "variable": 9},
    {"cnf": "p cnf 9 1\n1 2 0\n", "variable": 5},
]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def formula_directory(tmp_path):
    for seed in range(8):
        directory = tmp_path / "formulas" / ("small", "large")[seed % 2]
        directory.mkdir(parents=True, exist_ok=True)
        clauses = generate_3sat(seed, *((20, 100), (50, 250))[seed % 2])
        (directory / f"{seed}.cnf").write_text(format_dimacs(clauses))
    (tmp_path / "formulas/decided.cnf").write_text("p cnf 1 1\n1 0\n")
    return tmp_path / "formulas"


def test_lookahead_beats_random_on_nodes(small_release):
    expert, baseline = (evaluate("test", small_release, 120, selector=name)[0] for name in ("lookahead", "random"))
    comparison = compare(expert, baseline, "nodes")
    assert comparison.a_better > comparison.b_better and comparison.p_value < 0.001
    assert expert.scores["overall"]["intervals"]["nodes"][1] < baseline.scores["overall"]["intervals"]["nodes"][0]
    assert expert.scores["overall"]["agreement"] == expert.scores["overall"]["expert_score"] == 1
    low, high = baseline.scores["overall"]["intervals"]["agreement_top5"]
    assert low < baseline.scores["overall"]["chance_top5"] < high
    easy = expert.scores["buckets"]["original"]
    assert (easy["no_decision"], easy["agreement"], easy["nodes"]) == (1, None, None)
    assert baseline.rescore() == baseline.scores


def test_the_command_reports_by_bucket_and_length(sdlm, small_release):
    arguments = ("eval", "--data", small_release, "--split", "test", "--limit", 24, "--policy", "selector")
    table = sdlm(*arguments).stdout
    assert all(word in table for word in ("agreement", "nodes", "conflicts", "no decision", "r1_4", "characters"))
    (run,) = json.loads(sdlm(*arguments, "--json").stdout)["runs"]
    no_decision_count = round(run["overall"]["no_decision"] * 24)
    assert sum(metrics["n"] for metrics in run["lengths"].values()) == 24 - no_decision_count


def test_a_directory_of_formulas_gets_the_reference_selectors(formula_directory):
    runs = evaluate(data=formula_directory)
    assert [run.settings["selector"] for run in runs] == ["lookahead", "occurrence", "random"]
    assert {name: metrics["n"] for name, metrics in runs[0].scores["buckets"].items()} == {
        "formulas": 1,
        "large": 4,
        "small": 4,
    }
    assert len({run.scores["overall"]["uncubed_conflicts"] for run in runs}) == 1
    assert all(0 < run.scores["overall"]["hardest_cube"] < run.scores["overall"]["conflicts"] for run in runs[1:])


def test_depth_0_is_no_cubing(formula_directory):
    metrics = evaluate(data=formula_directory, selector="random", depth=0)[0].scores["overall"]
    assert metrics["conflicts"] == metrics["hardest_cube"] == metrics["uncubed_conflicts"] > 0


def test_answers_do_not_depend_on_the_batch(formula_directory):
    sample, full = (evaluate(None, formula_directory, limit, selector="random")[0].answers() for limit in (4, None))
    assert len(sample) == 4
    assert all(row in full.drop(["seconds"]).to_pylist() for row in sample.drop(["seconds"]).to_pylist())


def test_a_run_is_reused_until_a_formula_changes(formula_directory):
    first = evaluate(data=formula_directory, selector="occurrence")[0]
    reused = evaluate(data=formula_directory, selector="occurrence")[0]
    assert reused == first  # a second computation would differ in `seconds`
    (formula_directory / "decided.cnf").write_text("p cnf 1 1\n-1 0\n")
    assert evaluate(data=formula_directory, selector="occurrence")[0].path != first.path


def test_evaluate_defaults_to_the_selected_selector(small_release):
    assert select(data=small_release, limit=30, selector=["random", "lookahead"]).winner.name == "selector lookahead"
    assert evaluate("test", small_release, 8)[0].name == "selector lookahead"


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_labeled_states_are_scored(tmp_path, suffix):
    path = tmp_path / f"states.{suffix}"
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(STATES), path)
    elif suffix == "jsonl":
        path.write_text("\n".join(map(json.dumps, STATES)))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([STATES[0], *(state.values() for state in STATES)])
    (run,) = evaluate(data=path, selector="occurrence")
    metrics = run.scores["overall"]
    assert (metrics["agreement"], metrics["agreement_top5"], metrics["chance"]) == (0.5, 1, pytest.approx(1 / 3))
    assert run.record.exclusions == {"label_not_in_formula": 1}


def test_a_selector_never_sees_a_label(tmp_path):
    (tmp_path / "states.jsonl").write_text(json.dumps(STATES[0]))
    writer = RunWriter(tmp_path, resolve_spec({"selector": "random"}), load_dataset("states.jsonl", None))
    assert "label" in writer.dataset.table.column_names
    assert writer.get_chunk_inputs(0).column_names == ["state"]


def test_errors_name_the_invalid_data(tmp_path, formula_directory):
    (tmp_path / "states.jsonl").write_text(json.dumps(STATES[0]) + '\n{"cnf": "p cnf 1 1\\nx 0", "variable": 1}')
    with pytest.raises(InputError, match="row 2, line 2: 'x'"):
        evaluate(data="states.jsonl", selector="random")
    with pytest.raises(InputError, match="Only a selector"):
        evaluate(data=formula_directory, policy="oracle-1")


def count_loaded_kernels():
    return sum(len(member.overloads) for member in gc.get_objects() if type(member) is CPUDispatcher)


def measure_warm_up(puzzles):
    """Return the states that the warm-up queries, and the kernel count after it and after batches of every kind."""
    queried_texts = []

    def score_states(states):  # loads no kernel itself, like a model
        queried_texts.extend(state.to_formula().format_dimacs() for state in states)
        return [VariableScores(np.ones(len(state.variables))) for state in states]

    SelectorTask(2, 8).warm_up(score_states)
    warm_kernel_count = count_loaded_kernels()
    formulas = [format_dimacs(clauses) for clauses in (generate_3sat(0, 20, 90), [range(1, 9)], [[1]], [[]], [])]
    for input_kind, texts in (("puzzle", puzzles), ("formula", formulas), ("state", [STATES[0]["cnf"]])):
        for name in HEURISTICS:
            SelectorTask(2, 8, input_kind).run_batch(create_reference_selector(name), pa.table({input_kind: texts}))
    return queried_texts, warm_kernel_count, count_loaded_kernels()


def test_the_warm_up_loads_every_kernel_and_queries_one_state(small_release):
    puzzles = load_dataset(small_release, "test").sample_rows(8).table["puzzle"]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:  # starts with no kernel loaded
        queried_texts, warm_kernel_count, final_kernel_count = process.submit(measure_warm_up, puzzles).result()
    assert queried_texts == ["p cnf 3 2\n1 2 3 0\n-1 -2 -3 0"]
    assert final_kernel_count == warm_kernel_count > 0


def test_chance_counts_ties():
    assert compute_chance_agreement(2, 10, 1) == pytest.approx(0.2)
    assert compute_chance_agreement(2, 10, 5) == pytest.approx(1 - 8 * 7 * 6 * 5 * 4 / (10 * 9 * 8 * 7 * 6))
    assert compute_chance_agreement(1, 3, 5) == 1
