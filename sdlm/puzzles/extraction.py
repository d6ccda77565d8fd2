"""Extraction of a board from free text, such as a language model's reply."""

import re
from collections.abc import Iterator

REASONING_TAG = re.compile(r"<(/?)(?:think|thinking|thought|reasoning)>", re.IGNORECASE)
LIST_LINE_BREAK = re.compile(r"(?<=[\[,])[ \t\r]*+\n\s*+|\n[ \t]*+(?=\])")  # of indented JSON
WORD_OR_COLON = re.compile(r"[^\W\d_]++(?:_[^\W\d_]++)*+(?:_?[0-9](?![0-9]))?|:")  # with an index, as in r1 or row_1
NON_CELL = re.compile(r"[^0-9._]+")
INDICES = "123456789"


def extract_board(text: str) -> str | None:
    """Return the last grid of 81 cells in `text` after any reasoning, with 0 for an empty cell, or None.

    The grid is chosen by position alone, never by whether it is filled or valid. Reasoning that is never closed has no
    answer after it.
    """
    if tags := list(REASONING_TAG.finditer(text)):
        text = text[tags[-1].end() :] if tags[-1][1] else ""
    lines = LIST_LINE_BREAK.sub(" ", text.replace("\\n", "\n").replace("\\hline", "")).splitlines()
    grids = list(find_grids(lines))
    return re.sub("[._]", "0", grids[-1]) if grids else None


def find_grids(lines: list[str]) -> Iterator[str]:
    """Yield each grid in `lines`: 81 cells on one line, or nine rows with only rules and blank lines between them."""
    earlier_rows, rows = list[str](), list[str]()  # before and after the last blank line
    for line in [*lines, ""]:
        runs = [extract_cells(fragment) for fragment in WORD_OR_COLON.split(line)]
        whole_grids, new_rows = ([run for run in runs if len(run) in lengths] for lengths in ((81,), (9, 10)))
        is_blank, is_rule = not line.strip(" \t`"), not any(map(str.isalnum, line))
        if new_rows and not whole_grids:
            rows += new_rows
        elif is_blank or whole_grids or not is_rule:
            grid = join_rows(rows) or join_rows(earlier_rows + rows)
            yield from filter(None, [grid, *whole_grids])
            earlier_rows, rows = earlier_rows + rows if is_blank and not grid else [], []
            earlier_rows = earlier_rows if len(earlier_rows) <= 9 else []


def extract_cells(fragment: str) -> str:
    """Return the cell characters of `fragment`, without the period that ends a sentence or follows a row's index."""
    cells = NON_CELL.sub("", fragment)
    if len(cells) == 11 and re.match(r"\s*[1-9]\.\s", fragment):
        return cells[0] + cells[2:]
    return cells[:-1] if len(cells) in (10, 82) and re.search(r"[^\s._]\.\W*$", fragment[-20:]) else cells


def join_rows(rows: list[str]) -> str | None:
    """Return the last grid of `rows` if they are whole grids, apart from a row and a column of indices."""
    if len(rows) == 10 and rows[0] in (INDICES, "012345678"):
        rows = rows[1:]
    if len(rows) % 9:
        return None
    rows = [row.removeprefix(index) if len(row) == 10 else row for index, row in zip(INDICES, rows[-9:], strict=False)]
    return "".join(rows) if {len(row) for row in rows} == {9} else None
