"""Escapes that keep a run's name or a model's answer text in each format."""

import re

from sdlm.console import escape_control_characters

LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # After \\ or a rule the first three would be read as options, and a backtick forms ligatures with ! and ?.
    **{character: "{" + character + "}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
}
PDFLATEX_CHARACTERS = re.compile(r"[ -~À-ÏÑ-Ýß-ïñ-ýÿ]")  # those that its default font encoding has


def format_single_line(text: str) -> str:
    return escape_control_characters(text).replace("\n", " ")


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~!#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", format_single_line(text))


def escape_latex(text: str) -> str:
    """Return LaTeX that prints `text`. pdfLaTeX prints the code point of a character that it would fail on."""

    def escape_character(character: str) -> str:
        if character in LATEX_ESCAPES or PDFLATEX_CHARACTERS.match(character):
            return LATEX_ESCAPES.get(character, character)
        return rf"\ifdefined\Umathchar{{}}{character}\else{{}}[U+{ord(character):04X}]\fi{{}}"

    escaped_text = "".join(map(escape_character, format_single_line(text)))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped_text)  # -- and '' would be ligatures


def escape_spreadsheet_field(text: str) -> str:
    """Return `text` with a quote before a leading operator, which a spreadsheet would run as a formula."""
    return re.sub(r"^(?=\s*[=+\-@])", "'", format_single_line(text))
