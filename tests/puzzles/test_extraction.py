import json
import re

import pytest

from sdlm.puzzles.extraction import extract_board

SOLUTION = "245613897637849521189527463428936175796158234513274689872495316351762948964381752"
PUZZLE = "200010890000009001000507000008000000006050234010204000000400300000060008900000052"
ROWS = re.findall(".{9}", SOLUTION)
LISTS = [list(map(int, row)) for row in ROWS]
TABLE_ROWS = [f"| {' | '.join(row)} |" for row in ROWS]
TABLE_RULE = "|:--" * 9 + "|"


def format_lines(grid):
    return "\n".join(" ".join(row) for row in re.findall(".{9}", grid))


def format_boxes(rule):
    lines = [f"{row[:3]} | {row[3:6]} | {row[6:]}" for row in ROWS]
    return f"\n{rule}\n".join("\n".join(lines[start : start + 3]) for start in (0, 3, 6))


REPLIES = {
    "sentence": f"After 12 steps, the answer is {SOLUTION}.",
    "no spaces": f"答案是{SOLUTION}。",
    "tags": f"<answer>{format_lines(SOLUTION)}</answer>",
    "fence": f"```text\n{format_lines(SOLUTION)}\n```\nDone in 51 steps.",
    "boxed": f"$\\boxed{{{SOLUTION}}}$",
    "rules": format_boxes("----+-----+----"),
    "box drawing": format_boxes("────┼─────┼────").replace("|", "│"),
    "blank lines between bands": format_boxes(""),
    "table without a header": "\n".join([TABLE_ROWS[0], TABLE_RULE, *TABLE_ROWS[1:]]),
    "table with named columns": "\n".join(["".join(f"| C{n} " for n in range(1, 10)), TABLE_RULE, *TABLE_ROWS]),
    "table with indices": "\n".join(
        [
            "| | 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9 |",
            TABLE_RULE,
            *(f"| **{n}** {row}" for n, row in enumerate(TABLE_ROWS, 1)),
        ]
    ),
    "labeled rows": "\n".join(f"Row {n}: {row}" for n, row in enumerate(ROWS, 1)),
    "numbered rows": "\n".join(f"{n}. {' '.join(row)}" for n, row in enumerate(ROWS, 1)),
    "JSON": json.dumps({"steps": 3, "grid": LISTS, "confidence": 0.9}),
    "indented JSON": json.dumps({"grid": LISTS}, indent=2),
    "JSON rows": json.dumps({f"row_{n}": row for n, row in enumerate(ROWS, 1)}),
    "JSON string": json.dumps({"answer": format_lines(SOLUTION)}),
    "LaTeX": "\\begin{array}{ccc}\n" + " \\\\\n\\hline\n".join(" & ".join(row) for row in ROWS) + "\n\\end{array}",
}


@pytest.mark.parametrize("name", REPLIES)
@pytest.mark.parametrize(
    "prefix", ["", f"<think>{PUZZLE}</think>", f"Given:\n{format_lines(PUZZLE)}\n\n"], ids=range(3)
)
def test_the_final_grid_is_extracted(prefix, name):
    assert extract_board(prefix + REPLIES[name]) == SOLUTION


def test_the_last_grid_is_taken_even_if_an_earlier_one_is_better():
    assert extract_board(f"{format_lines(SOLUTION)}\nOr:\n{format_lines(PUZZLE.replace('0', '.'))}") == PUZZLE
    assert extract_board(f"{SOLUTION}\n{'1' * 81}") == "1" * 81


def test_an_incomplete_grid_is_not_joined_to_the_one_before_it():
    assert extract_board(f"{format_lines(PUZZLE)}\n\n{format_lines(SOLUTION[:45])}") == PUZZLE


@pytest.mark.parametrize(
    "reply",
    [
        "",
        f"<think>{SOLUTION}",
        f"<think>{SOLUTION}</think>I give up.",
        f"{SOLUTION}</think>",
        SOLUTION[1:],
        SOLUTION + "1",
        format_lines(SOLUTION[9:]),
        format_lines(SOLUTION + SOLUTION[:9]),
    ],
)
def test_a_reply_without_a_final_grid_has_no_board(reply):
    assert extract_board(reply) is None
