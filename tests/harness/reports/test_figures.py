"""Figure files and compiled LaTeX, read back as text."""

import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from sdlm.errors import InputError
from sdlm.harness import report

matplotlib = pytest.importorskip("matplotlib")
NAMES = [
    r"$\bad{$ and $x^2$ \$",
    "_underscore",
    "</text><script>--&amp;",
    r"\input{absent} 100% #1 ~a^b",
    "[*] !` a--b",
]
needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="pdflatex or pdftotext is not on PATH"
)


def list_svg_texts(path):
    return [element.text for element in ElementTree.parse(path).iterfind(".//{*}text")]


def compile_document(directory, body):
    """Return the text of the PDF, without whitespace."""
    preamble = r"\documentclass{article}\usepackage{adjustbox,booktabs,graphicx}"
    (directory / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout
    return "".join(subprocess.check_output(["pdftotext", "-raw", "paper.pdf", "-"], cwd=directory, text=True).split())


def test_legend_has_names_as_text_under_any_user_settings(create_run, write_report):
    for name in NAMES:
        create_run(name, 5)
    create_run("energy", 9, policy="pairwise")
    with matplotlib.rc_context({"text.usetex": True, "text.parse_math": True}):
        assert {*NAMES, "energy (search)"} <= set(list_svg_texts(write_report(".svg", "buckets")))


def test_legend_states_that_series_are_omitted(create_run, write_report):
    for solved_count in range(9):
        create_run(f"net {solved_count}", solved_count)
    texts = list_svg_texts(write_report(".svg"))
    assert {"The best 8 of 9 are drawn.", "net 1"} <= set(texts) and "net 0" not in texts


@pytest.mark.parametrize(("extension", "header"), [(".pdf", b"%PDF"), (".png", b"\x89PNG"), (".svg", b"<?xml")])
def test_figure_is_deterministic_and_replaces_only_a_report(create_run, write_report, extension, header):
    create_run(NAMES[0], 5)
    path = write_report(extension)
    content = path.read_bytes()
    assert content.startswith(header) and write_report(extension).read_bytes() == content
    matplotlib.figure.Figure().savefig(path)
    with pytest.raises(InputError, match="not a report that sdlm wrote"):
        write_report(extension)


@needs_latex
def test_paper_with_table_and_figure_shows_names_as_text(create_run, write_report, tmp_path):
    for solved_count, name in enumerate([*NAMES, 'é "\N{GREEK SMALL LETTER ALPHA}"']):
        create_run(name, solved_count)
    write_report(".tex", "buckets"), write_report(".pdf", "buckets")
    table_text = compile_document(tmp_path, r"\input{report.tex}")
    figure_text = compile_document(tmp_path, r"\includegraphics[width=\linewidth]{report.pdf}")
    # LaTeX's default fonts draw an underscore as a rule, and have ~, ^ and ` as accents and a quote.
    table_text = table_text.translate(str.maketrans("\u02dc\u02c6\u2018", "~^`"))
    for name in NAMES:
        assert name.replace(" ", "").replace("_", "") in table_text
        assert name.replace(" ", "") in figure_text
    assert '"[U+03B1]"' in table_text
    with pytest.raises(InputError, match="not a report that sdlm wrote"):
        report(tmp_path / "runs", output=tmp_path / "paper.pdf")


@needs_latex
def test_every_table_compiles(runs_dir, tmp_path):
    report(runs_dir, output=tmp_path / "tables.tex")
    assert "Protocolstatus" in compile_document(tmp_path, r"\input{tables.tex}")
