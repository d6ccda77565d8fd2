import csv
import json
import re
import shutil

import pytest
from markdown_it import MarkdownIt

from sdlm.errors import InputError
from sdlm.harness import compare, evaluate, open_run, report


@pytest.fixture
def render_report(runs_dir, tmp_path):
    """Write the report of `runs_dir` in the format of an extension, and return its text."""
    return lambda extension: report(runs_dir, output=tmp_path / f"report{extension}").read_text()


def test_only_runs_on_the_same_rows_and_metric_are_ranked_together(render_report, special_text):
    rankings = json.loads(render_report(".json"))["rankings"]
    assert [[row["policy"] for row in ranking["leaderboard"]] for ranking in rankings] == [
        ["oracle-3", "oracle-1", "trained", "trained (3 seeds)", special_text],
        ["unparsable-policy"],
        ["oracle-3"],
    ]


def test_selectors_and_each_stage_of_sets_are_ranked_separately(small_release, tmp_path):
    pytest.importorskip("pysat")
    policies = [{"selector": "occurrence"}, *({"policy": f"oracle-{stage}", "mode": "sets"} for stage in (1, 2))]
    runs = [evaluate("test", small_release, 8, tmp_path, **policy)[0] for policy in policies]
    selector_ranking, *set_rankings = json.loads(report(*runs, output=tmp_path / "report.json").read_text())["rankings"]
    expected_titles = [f"Exact sets at stage {stage} on test (n = 8)" for stage in (1, 2)]
    assert [ranking["title"] for ranking in set_rankings] == expected_titles
    assert selector_ranking["leaderboard"][0]["chance"]["value"] == runs[0].scores["overall"]["chance"]
    assert len(selector_ranking["lengths"][0]) == 1 + len(runs[0].scores["lengths"])


def test_seeds_are_reported_as_mean_and_standard_deviation(render_report):
    solved = json.loads(render_report(".json"))["rankings"][0]["leaderboard"][3]["solved"]
    assert solved == {"value": pytest.approx(0.2), "interval": None, "spread": pytest.approx(0.1)}
    assert "| trained (3 seeds) | one trajectory | 20.0% ± 10.0 |" in render_report(".md")


def test_table_values_equal_the_scores_of_the_runs(render_report, runs_dir):
    ranking = json.loads(render_report(".json"))["rankings"][0]
    best, second = (open_run(runs_dir / row["run"]) for row in ranking["protocol"][:2])
    overall, hardest = best.scores["overall"], best.scores["subranges"]["r16_19"]
    assert ranking["leaderboard"][0]["solved"]["interval"] == overall["intervals"]["solved"]
    assert ranking["leaderboard"][0]["rounds"]["value"] == overall["rounds"]
    assert ranking["difficulty"][0]["r16_19 (n = 25)"]["value"] == hardest["solved"]
    assert [ranking["budget"][0][rounds]["value"] for rounds in ("8", "256")] == [
        overall["solved_in_8"],
        overall["solved"],
    ]
    assert ranking["comparisons"][0]["p"]["value"] == compare(best, second).p_value
    assert re.search("NOT selected.*399 missing, 1 unparsable", ranking["protocol"][-1]["status"])


def test_equal_names_are_disambiguated_by_training_step(runs_dir, tmp_path):
    runs = [run for run in map(open_run, runs_dir.glob("trained-*")) if run.record.training["seed"] == 0]
    (ranking,) = json.loads(report(*runs, output=tmp_path / "report.json").read_text())["rankings"]
    assert [row["policy"] for row in ranking["leaderboard"]] == ["trained [step 20]", "trained [step 10]"]


def test_equal_names_are_disambiguated_by_options_before_hashes(create_run, read_table):
    for model, depth, solved_count in [("a", 1, 9), ("b", 2, 8), ("c", 2, 7)]:
        create_run("net", solved_count, model=model, state=model, **{"option.depth": depth})
    expected = ["net [depth 1]", "net [depth 2, model b]", "net [depth 2, model c]"]
    assert [row["policy"] for row in read_table("buckets")] == expected


def test_checkpoints_of_one_training_seed_are_not_pooled(create_run, read_table):
    for name, solved_count in [("early", 2), ("late", 4)]:
        create_run(name, solved_count, training={"seed": 0, "recipe": "one"})
    assert [row["policy"] for row in read_table("buckets")] == ["late", "early"]


def test_table_option_picks_tables_in_order(sdlm, runs_dir, tmp_path):
    sdlm("report", runs_dir, "--table", "budget", "--table", "buckets", "--output", "tables.tex")
    labels = re.findall(r"\\label\{(.*)\}", (tmp_path / "tables.tex").read_text())
    assert labels[:3] == ["tab:budget:test", "tab:buckets:test", "tab:buckets:test:2"]
    assert len(set(labels)) == len(labels) == 5


@pytest.mark.parametrize(
    ("extension", "key", "message"),
    [
        (".md", "bucket", "There is no table 'bucket'"),
        (".md", "cost", "no table cost. Pass --table buckets, leaderboard, difficulty, protocol"),
        (".pdf", "protocol", "Pass --table buckets, difficulty"),
    ],
)
def test_unavailable_table_is_refused(create_run, write_report, tmp_path, extension, key, message):
    pytest.importorskip("matplotlib")
    create_run("net", 5)
    with pytest.raises(InputError, match=message):
        write_report(extension, key)
    assert not list(tmp_path.glob("report*"))


def test_unknown_keyword_is_refused():
    with pytest.raises(InputError, match="Did you mean 'table'"):
        report(tables=["buckets"])


def test_json_keeps_names(create_run, read_table):
    create_run(name := 'a "quoted"\n\\name\u2028', 5)
    assert read_table("buckets")[0]["policy"] == name


def test_csv_escapes_spreadsheet_formulas(render_report, special_text):
    records = list(csv.DictReader(render_report(".csv").splitlines()))
    assert "'" + special_text in {record["policy"] for record in records}
    assert not any(field.startswith(("=", "+", "@")) for record in records for field in record.values())


def test_markdown_escapes_names(render_report, special_text):
    tokens = MarkdownIt("commonmark").enable("table").parse(render_report(".md"))
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.children]
    assert [("text", special_text)] in cells


def test_latex_escapes_names(render_report):
    text = render_report(".tex")
    assert r"\$\textbackslash{}bad\{\$ \textbar{} {*}a\_b{*} \& 100\%" in text
    for columns, body in re.findall(r"(?s)begin\{tabular\}\{(\w+)\}(.*?)\\end", text):
        rows = [line for line in body.splitlines() if line.endswith(r"\\") and "multicolumn" not in line]
        assert {len(re.split(r"(?<!\\)&", row)) for row in rows} == {len(columns)}


@pytest.mark.parametrize("extension", [".md", ".tex", ".csv", ".json"])
def test_only_an_earlier_report_is_overwritten(render_report, tmp_path, extension):
    assert render_report(extension) == render_report(extension)
    (tmp_path / f"report{extension}").write_text("my paper")
    with pytest.raises(InputError, match="not a report that sdlm wrote"):
        render_report(extension)


def test_command_skips_unfinished_runs_with_a_notice(sdlm, runs_dir, tmp_path):
    assert "no finished run in runs" in sdlm("report", status=2).stderr
    shutil.copytree(runs_dir, tmp_path / "runs")
    next(tmp_path.glob("runs/unparsable-*/scores.json")).unlink()
    assert "which is unfinished" in sdlm("report", "--output", "tables.md").stderr
    assert "unparsable-policy" not in (tmp_path / "tables.md").read_text()
