"""The commands of docs/recipe.md, at a tiny size."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sdlm.cli import main

pytest.importorskip("torch")
pytest.importorskip("matplotlib")

DOCS = Path(__file__).parent.parent / "docs"
TINY_VALUES = {"--updates": "3", "--limit": "4"}
# The shell expands loops, variables and globs, and this process runs the commands, so that torch is imported once.
PRINT_COMMANDS = """
sdlm() { printf '%s\\t' sdlm "$@"; echo; }
python() { printf '%s\\t' "$@"; echo; }
"""


def run_block(block, monkeypatch):
    for flag, value in TINY_VALUES.items():
        block = re.sub(rf"{flag} \d+", f"{flag} {value}", block)
    block = re.sub(r"(--steps \d+ --steps \d+)( --steps \d+)+", r"\1", block)
    for line in subprocess.check_output(["bash", "-ec", PRINT_COMMANDS + block], text=True).splitlines():
        program, *arguments, _ = line.split("\t")
        if program == "sdlm":
            main(arguments, standalone_mode=False)
        else:
            monkeypatch.setattr(sys, "argv", [program, *arguments])
            runpy.run_path(program, run_name="__main__")


def test_recipe_writes_a_table_and_a_figure(small_release, tmp_path, monkeypatch):
    page = (DOCS / "recipe.md").read_text()
    shutil.copytree(DOCS / "examples", tmp_path / "docs/examples")
    (tmp_path / "release").symlink_to(small_release)  # in place of the first block, which installs and builds
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"(?s)```sh\n(.*?)```", page.partition("## Sample size")[0])[1:]:
        run_block(block, monkeypatch)

    table, html = Path("table.tex").read_text(), Path("report.html").read_text()
    assert table.count(r"\begin{table}") == 1 and r"\label{tab:buckets:test}" in table
    for layer_count in (1, 4):
        assert re.search(rf"{layer_count}-layer model \(3 seeds\) & yes .*\n.*\n.*one trajectory(.*\\pm){{5}}", table)
        assert f"{layer_count}-layer model (3 seeds) [steps 4]" in html
    assert html.count("; selected on validation beforehand") == 6
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    if shutil.which("pdflatex"):
        Path("paper.tex").write_text(re.search(r"(?s)```latex\n(.*?)```", page)[1])
        subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], check=True)
