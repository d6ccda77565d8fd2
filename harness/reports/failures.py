"""Example boards that show where a policy failed."""

from typing import Any, NamedTuple

import numpy as np

from sdlm.sudoku import consistent_values
from sdlm.sudoku.text import parse_grids

from ..storage.runs import Run
from ..tasks.board import compute_board_metrics

EXAMPLES_PER_RUN = 4
MAX_ANSWER_CHARACTERS = 200

type AnswerRow = dict[str, Any]  # a row of answers.parquet, with `true_sets` if it has `sets`


class BoardCell(NamedTuple):
    kind: str  # clue, correct, wrong or empty
    digit: str
    solution: str


class Failure(NamedTuple):
    caption: str
    cells: list[BoardCell]
    answer: str  # the model's raw text, where it explains the failure


def sample_failures(run: Run) -> list[Failure]:
    """Return failures of `run`, spread from the easiest puzzle to the hardest. A selector has none to show."""
    answers = run.answers()
    if not {"board", "sets"} & set(answers.column_names):
        return []
    if "board" in answers.column_names:  # of the first sample
        is_correct = compute_board_metrics(answers)["solved"].numerators
    else:
        is_correct = run.task.compute_metrics(answers)["all_exact"].numerators
    failed = answers.filter(~is_correct).sort_by("rating")
    if "missing" in failed.column_names:
        failed = failed.filter(~failed["missing"].to_numpy())
    examples = failed.take(np.linspace(0, len(failed) - 1, min(EXAMPLES_PER_RUN, len(failed))).round().astype(np.int64))
    if "sets" in examples.column_names:
        true_sets = consistent_values(parse_grids(examples["puzzle"])[0], run.settings["stage"])
        examples = examples.append_column("true_sets", [true_sets.tolist()])
    return [describe_wrong_board(row) if "board" in row else describe_wrong_sets(row) for row in examples.to_pylist()]


def describe_wrong_board(row: AnswerRow) -> Failure:
    reply = (row.get("text") or "")[:MAX_ANSWER_CHARACTERS]
    if "text" in row and row["unparsable"] and not row["board"].strip("0"):
        return Failure(f"{row['subrange']}: unparsable", list_clue_cells(row), reply)
    cells = list(map(classify_cell, row["puzzle"], row["board"], row["solution"], strict=True))
    wrong_count, empty_count = (sum(cell.kind == kind for cell in cells) for kind in ("wrong", "empty"))
    caption = f"{row['subrange']}: {wrong_count} wrong, {empty_count} empty"
    return Failure(caption, cells, reply or quote_first_wrong_answer(row))


def describe_wrong_sets(row: AnswerRow) -> Failure:
    cells, wrong_indices = list_clue_cells(row), find_wrong_sets(row)
    for index in wrong_indices:
        cells[index] = cells[index]._replace(kind="wrong", digit="?")
    return Failure(f"{row['subrange']}: {len(wrong_indices)} wrong sets", cells, quote_first_wrong_answer(row))


def classify_cell(clue: str, digit: str, solution: str) -> BoardCell:
    kind = "empty" if digit == "0" else "wrong" if digit != solution else "correct" if clue == "0" else "clue"
    return BoardCell(kind, digit, solution)


def list_clue_cells(row: AnswerRow) -> list[BoardCell]:
    return list(map(classify_cell, row["puzzle"], row["puzzle"], row["solution"], strict=True))


def find_wrong_sets(row: AnswerRow) -> list[int]:
    return np.flatnonzero(np.not_equal(row["sets"], row["true_sets"])).tolist()


def quote_first_wrong_answer(row: AnswerRow) -> str:
    """Return the raw text for the first cell with a wrong set in the first round, or "" if there is none."""
    if not row.get("texts") or not (wrong_indices := find_wrong_sets(row)):
        return ""
    index = wrong_indices[0]
    text = row["texts"][row["puzzle"][:index].count("0")]
    return f"row {index // 9 + 1}, column {index % 9 + 1}: {text[:MAX_ANSWER_CHARACTERS]}"
