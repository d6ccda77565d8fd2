"""Names, the score on all rows, and what results print."""

import numpy as np
import pytest

from sdlm import builder, sudoku
from sdlm.errors import InputError
from sdlm.harness import compare, evaluate, open_run, select
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.models.checkpoints import write_external_record
from sdlm.harness.reports.terminal import print_runs
from sdlm.sudoku.text import format_grids


class Memorizer:
    """Solves exactly the puzzles that its checkpoint lists."""

    def __init__(self, checkpoint):
        self.puzzles = checkpoint.read_text().split()

    def boards(self, puzzles, seeds):
        return sudoku.solve(puzzles) * np.isin(format_grids(puzzles).to_pylist(), self.puzzles)[:, None]


@pytest.fixture
def options(small_release, tmp_path):
    return {"data": small_release, "runs_dir": tmp_path / "runs"}


@pytest.fixture
def memorizer(options, tmp_path):
    """The options for a model that was trained on 48 of the 192 validation puzzles."""
    dataset, checkpoint = load_dataset(options["data"], "validation"), tmp_path / "model.pt"
    checkpoint.write_text(" ".join(dataset.table["puzzle"].to_pylist()[::4]))
    write_external_record(checkpoint, {}, dataset.compute_class_ids()[::4])
    return options | {"policy": Memorizer, "model": checkpoint}


def test_score_on_all_rows_is_marked_and_apart_from_the_score(memorizer, capsys):
    assert evaluate("validation", shard="0/2", samples=2, **memorizer) == []
    (run,) = evaluate("validation", shard="1/2", samples=2, **memorizer)
    clean, contaminated = run.scores["overall"], run.all_rows_scores["overall"]
    assert (clean["n"], clean["solved"], contaminated["n"], contaminated["solved"]) == (144, 0, 192, 0.25)
    assert open_run(run.path).to_json()["including_seen_in_training"] == run.all_rows_scores
    print_runs([run])
    output = " ".join(capsys.readouterr().out.split())
    assert "solved pass@2 majority" in output and "all rows* 192 25.0%" in output and "* Includes the" in output


def test_selection_ignores_a_stored_score_on_all_rows(memorizer, tmp_path):
    (honest := tmp_path / "honest.pt").write_text(
        load_dataset(memorizer["data"], "validation").table["puzzle"][1].as_py()
    )
    memorizer["model"] = [memorizer["model"], honest]
    contaminated, other = evaluate("validation", **memorizer)
    assert contaminated.all_rows_scores["overall"]["solved"] > other.all_rows_scores["overall"]["solved"]
    selection = select(**memorizer)
    assert selection.winner.path == other.path
    assert repr(selection) == f"Selection(winner={other!r}, runs=2, winners=1)"


def test_name_changes_only_the_name(options):
    (default,), (named,) = (evaluate("test", limit=3, policy="random", name=name, **options) for name in (None, "A"))
    assert (named.path, named.record.key, open_run(named.path).name) == (default.path, default.record.key, "A")
    for name in ("", "a\nb", "x" * 201, 3):
        with pytest.raises(InputError, match="--name must be one line"):
            evaluate("test", limit=3, policy="random", name=name, **options)
    with pytest.raises(InputError, match="--name needs a policy"):
        evaluate("test", limit=3, name="A", **options)


def test_comparison_within_a_bucket_or_subrange_matches_its_scores(options):
    strong, weak = evaluate("test", policy=["oracle-3", "oracle-1"], mode="fill", **options)
    for grouping in ("subranges", "buckets"):
        for name, scores in strong.scores[grouping].items():
            comparison, difference = (
                compare(strong, weak, bucket=name),
                scores["solved"] - weak.scores[grouping][name]["solved"],
            )
            assert (comparison.n, comparison.difference) == (scores["n"], pytest.approx(difference))
    with pytest.raises(InputError, match=r"no bucket or subrange 'r9'.*r1_4"):
        compare(strong, weak, bucket="r9")


def test_builder_results_have_short_reprs(small_source, tmp_path):
    built = builder.build(source_dir=small_source, output_dir=tmp_path / "release", protocol="small")
    assert repr(built).startswith(f"Built(path='{built.path}', rows={{'train': 1536,") and len(repr(built)) < 250
    path = built.path / "data/validation.parquet"
    assert (
        repr(builder.audit(path, built.path / "data/test.parquet"))
        == "AuditReport(ok=True, inputs=2, overlapping_pairs=0)"
    )
