"""CNF formulas. The parser accepts the DIMACS variants in published files, and the writer emits one canonical form."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sdlm import limits
from sdlm.console import print_notice
from sdlm.errors import InputError
from sdlm.streams import open_stream

MAX_VARIABLE = 2**31 - 1  # as in SAT solvers

COMMENT_PATTERN = re.compile(r"^[ \t]*+c.*", re.MULTILINE)
HEADER_PATTERN = re.compile(r"\s*+p[ \t]+cnf[ \t]+([0-9]{1,18})[ \t]+([0-9]{1,18})(?!\S)", re.ASCII)
LITERALS_PATTERN = re.compile(r"(?:\s*+(?:0|-?0*+[1-9][0-9]{0,9}+)(?!\S))*+\s*+", re.ASCII)
TRAILER_PATTERN = re.compile(r"%\s*+0?\s*+\Z", re.ASCII)  # ends SATLIB files; its 0 is not an empty clause

type Cube = tuple[int, ...]  # a conjunction of literals


class Header(NamedTuple):
    variable_count: int
    clause_count: int

    def __str__(self) -> str:
        return f"p cnf {self.variable_count} {self.clause_count}"


@dataclass(frozen=True)
class Formula:
    literals: NDArray[np.int32]  # each clause is terminated by 0

    @classmethod
    def from_clauses(cls, clauses: Iterable[Iterable[int]]) -> Self:
        return cls(np.array([literal for clause in clauses for literal in (*clause, 0)], np.int32))

    def to_clauses(self) -> list[list[int]]:
        literals, ends = self.literals.tolist(), np.flatnonzero(self.literals == 0).tolist()
        return [literals[previous_end + 1 : end] for previous_end, end in pairwise([-1, *ends])]

    def list_variables(self) -> NDArray[np.int32]:
        """Return the variables that occur, in ascending order."""
        return np.unique(np.abs(self.literals[self.literals != 0]))

    def compute_header(self) -> Header:
        return Header(int(np.abs(self.literals).max(initial=0)), int((self.literals == 0).sum()))

    def compute_digest(self) -> str:
        """Return a SHA-256 of the literals, which does not depend on a file's comments and whitespace."""
        return hashlib.sha256(self.literals.astype("<i4").tobytes()).hexdigest()

    def format_clauses(self) -> str:
        """Return one line for each clause. For speed, each distinct literal is formatted only once."""
        distinct_literals, indices = np.unique(self.literals, return_inverse=True)
        tokens = np.array([f"{literal} " if literal else "0\n" for literal in distinct_literals.tolist()], object)
        return "".join(tokens[indices].tolist())

    def format_dimacs(self) -> str:
        """Return the header and the clauses without a final newline, so that the token a model pools is the last 0."""
        return f"{self.compute_header()}\n{self.format_clauses()}".rstrip()

    def is_satisfied_by(self, model: Iterable[int]) -> bool:
        """Return whether the literals in `model` are consistent and satisfy every clause."""
        true_literals = set(model)
        is_consistent = all(-literal not in true_literals for literal in true_literals)
        return is_consistent and not any(map(true_literals.isdisjoint, self.to_clauses()))


def read_formula(path: Path) -> Formula:
    """Return the formula in the DIMACS file `path`.

    Fewer clauses than the header declares are an error, since a truncated download looks like that. More clauses or
    variables only cause a notice.
    """
    with open_stream(path, str(path), limits.FORMULA) as stream:
        content = b"".join(stream.iter_chunks())
    formula, declared = parse_dimacs(content.decode("utf-8-sig", "replace"), str(path))
    actual = formula.compute_header()
    if actual.clause_count < declared.clause_count:
        raise InputError(
            f"{path} has {actual.clause_count:,} clauses, but its header declares {declared.clause_count:,}, "
            "so it may be truncated. Restore the file, or correct its header."
        )
    if actual.variable_count > declared.variable_count or actual.clause_count > declared.clause_count:
        print_notice(f"The header of {path} is wrong: it should be `{actual}`. Every clause is used.")
    return formula


def parse_dimacs(text: str, source_name: str) -> tuple[Formula, Header]:
    """Return the formula in `text` and its declared header. Error messages refer to the text as `source_name`."""
    text = COMMENT_PATTERN.sub("", text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a"))
    if not (header := HEADER_PATTERN.match(text)):
        line_number = get_line_number(text, len(text) - len(text.lstrip()))
        raise InputError(
            f"{source_name}, line {line_number}: expected the header `p cnf VARIABLES CLAUSES`. Use a DIMACS CNF file."
        )
    while (repeat := HEADER_PATTERN.match(text, header.end())) and repeat.groups() == header.groups():
        header = repeat  # after a clause, a second header would start another formula
    body = LITERALS_PATTERN.match(text, header.end())
    assert body
    if body.end() < len(text) and not TRAILER_PATTERN.match(text, body.end()):
        raise create_token_error(text, body.end(), source_name)
    literals = np.fromstring(body[0].strip(), np.int64, sep=" ")
    if (max_variable := np.abs(literals).max(initial=0)) > MAX_VARIABLE:
        raise create_token_error(text, text.find(str(max_variable), header.end()), source_name)
    if len(literals) and literals[-1]:  # the last clause may omit its 0
        literals = np.append(literals, 0)
    return Formula(literals.astype(np.int32)), Header(int(header[1]), int(header[2]))


def create_token_error(text: str, offset: int, source_name: str) -> InputError:
    """Return the error for the invalid token at `offset` in `text`."""
    token = re.split("[ \t\n]", text[offset : offset + 30])[0]
    if token == "%":
        reason = "ends the formula, but more text follows"
    elif re.fullmatch("-?[0-9]{10,}", token):
        reason = f"is over the limit of {MAX_VARIABLE:,} for a variable"
    else:
        reason = "is not a literal"
    return InputError(f"{source_name}, line {get_line_number(text, offset)}: {token!r} {reason}. Correct or remove it.")


def get_line_number(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
