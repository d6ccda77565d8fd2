"""Options, files, checkpoint directories, objects, sampling and `logits` of a user's policy."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest

from sdlm import sudoku
from sdlm.errors import InputError
from sdlm.harness import evaluate, select
from sdlm.harness.policies.grid import expand_option_grid
from sdlm.harness.policies.plugins import factories
from sdlm.harness.policies.plugins.keywords import expand_keywords

LOOKAHEAD_SOURCE = """
from sdlm import sudoku
import sibling

class Lookahead:
    def __init__(self, model=None, stage=sibling.STAGE, note=None):
        self.stage = int(model.read_text()) if model else stage
    def sets(self, grids):
        return sudoku.consistent_values(grids, self.stage)
"""


class Lookahead:
    def __init__(self, stage):
        self.stage, self.cache = stage, None

    def sets(self, grids):
        self.cache = "filled"
        return sudoku.consistent_values(grids, self.stage)


class SeededCoin:
    def boards(self, puzzles, seeds):
        return sudoku.solve(puzzles) * (seeds % 2 == 1)[:, None]


class GlobalCoin:
    def __init__(self, draw_numbers):
        self.draw_numbers = draw_numbers

    def boards(self, puzzles):
        return sudoku.solve(puzzles) * (np.asarray(self.draw_numbers(len(puzzles))) < 0.5)[:, None]


class NakedSingles:
    """Is sure of a cell exactly if it has one candidate."""

    def logits(self, boards):
        return 20.0 * (sudoku.consistent_values(boards, 1)[..., None] >> np.arange(9) & 1)


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, small_release, monkeypatch):
    (tmp_path / "release").symlink_to(small_release)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    factories._import_directory.switch_to(None)


def write_policy(directory, stage, file_name="my-policy.py"):
    Path(directory).mkdir()
    Path(directory, file_name).write_text(LOOKAHEAD_SOURCE)
    Path(directory, "sibling.py").write_text(f"STAGE = {stage}")
    return f"{directory}/{file_name}:Lookahead"


def get_solved(run):
    return run.scores["overall"]["solved"]


def score_oracle(stage):
    return get_solved(evaluate("validation", limit=48, policy=f"oracle-{stage}", mode="fill")[0])


def test_keywords_are_json_or_text_and_a_repeated_key_is_swept():
    shared = {"b": "x=y", "c": [1, 2], "d": "NaN", "e": "", "f": None}
    option = ["a=1", "b=x=y", "c=[1, 2]", "d=NaN", "e=", "f=null", 'a="1"']
    assert expand_keywords(option) == [{"a": 1} | shared, {"a": "1"} | shared]
    assert expand_keywords({"a": [np.int64(1), (2, 3)], "b": Path("p")}) == [{"a": a, "b": "p"} for a in (1, [2, 3])]


@pytest.mark.parametrize("option", ["a", "=1", "a-b=1", 3, {"a": []}, {"a": object()}, {"a": np.nan}, {1: 2}])
def test_bad_keywords_are_rejected(option):
    with pytest.raises(InputError, match="option"):
        expand_keywords(option)


def test_swept_option_is_selected_and_recreated_in_another_process_and_directory(sdlm, tmp_path):
    policy, options = write_policy("code", 1), ["--option", "stage=1", "--option", "stage=3", "--option", "note=a b"]
    output = sdlm("select", "--policy", policy, *options, "--samples", 1, "--seed", 0, "--limit", 48).stdout
    assert "Selected my_policy:Lookahead (note=a b, stage=3)" in output
    Path("other").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("other")
        winner, *_ = evaluate("test", tmp_path / "release", 8, tmp_path / "runs")
    assert winner.settings["option.stage"] == 3 and winner.get_ledger_status().selected


def test_option_is_part_of_the_identity_even_if_the_factory_ignores_it():
    runs = evaluate("validation", limit=4, policy=write_policy("code", 1), option={"note": ["a", "b"]})
    assert len({run.record.key for run in runs}) == 2


def test_inapplicable_options_are_rejected():
    policy = write_policy("code", 1)
    for options, message in [
        ({"policy": policy, "option": "depth=1"}, "unexpected keyword argument 'depth'"),
        ({"policy": "oracle-1", "option": "depth=1"}, "--option does not apply"),
        ({"policy": policy, "steps": 3}, "--steps does not apply"),
        ({"policy": "missing/file.py:make"}, "no file"),
        ({"policy": "code/my-policy.py:make"}, "no attribute 'make'"),
        ({"policy": write_policy("shadow", 1, "json.py")}, "another module is named json"),
        ({"policy": Lookahead(1), "workers": 2}, "only in this process"),
        ({"policy": Lookahead(1), "option": {"stage": 2}}, "takes no model or option"),
        ({"policy": 3}, "not a int"),
        ({"policy": Lookahead(1), "samples": 2}, "deterministic"),
        ({"policy": Lookahead(1), "samples": 2, "mode": "sets"}, "apply to boards"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate("validation", limit=2, **options)


def test_files_of_the_same_name_import_their_own_siblings():
    runs = evaluate("validation", limit=48, policy=[write_policy("a", 1), write_policy("b", 3)])
    assert list(map(get_solved, runs)) == [score_oracle(1), score_oracle(3)] and score_oracle(1) < score_oracle(3)


def test_file_and_module_name_the_same_configuration():
    policy = write_policy("code", 1, "lookahead_module.py")
    (by_file,) = evaluate("validation", limit=2, policy=policy)
    sys.path.append(str(Path("code").absolute()))
    (by_module,) = evaluate("validation", limit=2, policy="lookahead_module:Lookahead")
    del sys.modules["sibling"], sys.modules["lookahead_module"]
    assert by_file.path == by_module.path


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a.pt b.pt log.txt .hidden.pt", "a.pt b.pt"),
        ("0/model.pt 0/optimizer.pt 1/model.pt", "0/model.pt 1/model.pt"),
        ("weights weights.sdlm-training.json", "weights"),
        ("model.pt optimizer.pt", "."),
        ("model-1-of-2.safetensors model-2-of-2.safetensors", "."),
        ("encoder.pt decoder.pt config.json", "."),
    ],
)
def test_directory_stands_for_its_checkpoint_files(names, expected):
    for path in (Path("models", name) for name in names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    grid = expand_option_grid({"policy": "mine:make", "model": "models"})
    assert [Path(options["model"]) for options in grid] == [Path("models", name) for name in expected.split()]


def test_best_checkpoint_file_is_selected_and_keeps_its_given_name():
    Path("models").mkdir()
    for stage in "13":
        Path(f"models/{stage}.pt").write_text(stage)
    options = {"policy": write_policy("code", 1), "model": "models", "limit": 48}
    unnamed, named = select(**options), select(**options, name="Ours")
    assert [run.name for run in unnamed.runs] == ["models/3.pt", "models/1.pt"]
    assert named.winner.path == unnamed.winner.path
    assert [run.name for run in evaluate("test", limit=4)][:2] == ["Ours", "oracle-1"]


def test_objects_are_distinct_candidates_and_the_winner_stays_selected(capsys):
    policies = [Lookahead(1), Lookahead(3)]
    assert list(map(get_solved, select(policy=policies, limit=48).runs)) == [score_oracle(3), score_oracle(1)]
    assert evaluate("test", limit=4, policy=policies[1])[0].get_ledger_status().selected
    policies[1].stage = 2
    assert not evaluate("test", limit=4, policy=policies[1])[0].get_ledger_status().selected
    assert all(run.record.is_reference for run in evaluate("test", limit=4))
    assert "was a Python object" in capsys.readouterr().err


def test_class_is_a_factory():
    (run,) = evaluate("validation", limit=48, policy=Lookahead, option={"stage": 2})
    assert (run.name, get_solved(run)) == ("Lookahead (stage=2)", score_oracle(2))


def draw_with_torch(count):
    import torch

    return torch.rand(count)


STOCHASTIC_POLICIES = {
    "seeds": SeededCoin(),
    "numpy": GlobalCoin(lambda count: np.random.random(count)),
    "random": GlobalCoin(lambda count: [random.random() for _ in range(count)]),
    "torch": GlobalCoin(draw_with_torch),
}


@pytest.mark.parametrize("name", STOCHASTIC_POLICIES)
def test_samples_depend_on_the_seed_and_not_on_shards(name):
    options, state = {"policy": STOCHASTIC_POLICIES[name], "samples": 4, "limit": 300}, random.getstate()
    whole, other_seed = evaluate("train", seed=[0, 1], **options)
    assert evaluate("train", runs_dir="sharded", shard="1/2", **options) == []
    (sharded,) = evaluate("train", runs_dir="sharded", shard="0/2", **options)
    assert (
        whole.answers()["sample_boards"] == sharded.answers()["sample_boards"] != other_seed.answers()["sample_boards"]
    )
    assert get_solved(whole) == pytest.approx(1 / 2, abs=0.06)
    assert whole.scores["overall"]["pass_at_4"] == pytest.approx(15 / 16, abs=0.06)
    assert whole.rescore() == whole.scores and random.getstate() == state


def test_stochastic_cell_policy_gives_one_board_for_each_sample():
    class Guesser:
        def sets(self, grids):
            return np.where(np.random.random((len(grids), 1)) < 0.5, 1 << sudoku.solve(grids).astype(int) - 1, 0)

    (run,) = evaluate("validation", policy=Guesser(), samples=2)
    assert (get_solved(run), run.scores["overall"]["pass_at_2"]) == pytest.approx((1 / 2, 3 / 4), abs=0.1)


def test_masked_model_runs_on_the_decoders():
    options = {"policy": NakedSingles(), "limit": 48, "empties": 35}
    one_step, cell_by_cell = evaluate("validation", steps=[1, 35], **options)
    (oracle,) = evaluate("validation", **options | {"policy": "oracle-1", "mode": "fill"})
    boards = [run.answers()["board"].to_pylist() for run in (oracle, cell_by_cell)]
    assert all(expected == actual for expected, actual in zip(*boards, strict=True) if "0" not in expected)
    assert get_solved(one_step) < get_solved(oracle) <= get_solved(cell_by_cell)
    assert (cell_by_cell.name, cell_by_cell.scores["overall"]["passes"]) == ("NakedSingles (steps=35)", 35)
    with pytest.raises(InputError, match=r"deterministic.*--noise"):
        evaluate("validation", samples=2, **options)
    assert evaluate("validation", samples=2, noise=1, steps=3, **options)[0].scores["overall"]["passes"] == 6


def test_torch_module_is_another_configuration_once_its_weights_change():
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(10, 9)

        def logits(self, boards):
            return self.table(torch.from_numpy(boards).long())

    options = {"limit": 4, "steps": 2, "policy": (model := Model())}
    first, repeated = evaluate("validation", **options) + evaluate("validation", **options)
    model.table.weight.data[9] += 1  # this changes no answer, since only masked cells are decoded
    assert first.path == repeated.path != evaluate("validation", **options)[0].path
