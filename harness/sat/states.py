"""A state: a formula simplified under a cube by unit propagation, with its variables renumbered from 1."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import propagation
from .dimacs import Cube, Formula
from .propagation import Codes, Indices, Values, Weights


class Workspace(NamedTuple):
    """A state's occurrence index and scratch arrays, in the order of the kernels' parameters."""

    list_offsets: Indices
    entries: Codes
    values: Values
    trail: Codes


@dataclass(frozen=True, eq=False)
class State:
    """A state is not thread-safe, because its methods share one workspace."""

    codes: Codes  # the clauses, encoded as `propagation` describes
    clause_offsets: Indices
    variables: NDArray[np.int32]  # each variable's number in the original formula, ascending
    cube: Cube = ()  # also in the original numbers
    text: str | None = field(default=None, repr=False)  # of a labeled state, which a model receives unchanged

    @staticmethod
    def from_formula(formula: Formula) -> State:
        """Return the root state of a search: `formula` with its unit clauses propagated."""
        state = State.from_formula_without_propagation(formula)
        clause_lengths = np.diff(state.clause_offsets)
        if 0 in clause_lengths:
            return create_conflict_state(())
        return state.apply_assumptions(state.codes[state.clause_offsets[:-1][clause_lengths == 1]], ())

    @staticmethod
    def from_formula_without_propagation(formula: Formula, text: str | None = None) -> State:
        """Return `formula` with only its duplicate literals and its tautological clauses removed."""
        variables, is_terminator = formula.list_variables(), formula.literals == 0
        literals, clause_ids = formula.literals[~is_terminator], np.cumsum(is_terminator)[~is_terminator]
        codes = (2 * np.searchsorted(variables, np.abs(literals)) + 2 + (literals < 0)).astype(np.uint32)
        keys, first_indices = np.unique(clause_ids << 32 | codes, return_index=True)
        is_clause_kept = np.ones(is_terminator.sum(), np.bool_)
        is_clause_kept[keys[1:][keys[1:] == keys[:-1] ^ 1] >> 32] = False  # a literal and its negation sort together
        kept_indices = np.sort(first_indices[is_clause_kept[clause_ids[first_indices]]])
        clause_lengths = np.bincount(clause_ids[kept_indices], minlength=len(is_clause_kept))[is_clause_kept]
        return State(codes[kept_indices], np.append(0, clause_lengths).cumsum().astype(np.uint32), variables, text=text)

    @property
    def is_open(self) -> bool:
        """Whether a variable remains to branch on."""
        return len(self.variables) > 0

    @property
    def is_satisfied(self) -> bool:
        return len(self.clause_offsets) == 1

    def to_formula(self, keep_numbers: bool = False) -> Formula:
        """Return the clauses with variables numbered from 1, or with `keep_numbers` as in the original formula."""
        variables = self.variables[(self.codes >> 1) - 1] if keep_numbers else (self.codes >> 1).astype(np.int32)
        literals = np.where(self.codes & 1, -variables, variables)
        return Formula(np.insert(literals, self.clause_offsets[1:].astype(np.intp), 0))

    def to_root(self) -> State:
        """Return the same clauses as a root state, without the cube and the original variable numbers."""
        return State(self.codes, self.clause_offsets, np.arange(1, len(self.variables) + 1, dtype=np.int32))

    def apply_cube(self, cube: Cube) -> State:
        """Return this root state simplified under `cube`, whose variables must occur in it."""
        return self.apply_assumptions(np.array([self.literal_codes[literal] for literal in cube], np.uint32), cube)

    def apply_assumptions(self, assumptions: Codes, cube: Cube) -> State:
        """Return this state simplified under `assumptions`, with `cube` as its cube."""
        list_offsets, entries, values, trail = self.workspace
        if not propagation.propagate_assumptions(assumptions, self.codes, list_offsets, entries, values, trail):
            return create_conflict_state(cube)
        codes, offsets = np.empty_like(self.codes), np.empty_like(self.clause_offsets)
        variable_map = np.zeros(len(trail), np.uint32)
        code_count, offset_count, variable_count = propagation.simplify_clauses(
            self.codes, self.clause_offsets, values, codes, offsets, variable_map
        )
        variables = self.variables.take(variable_map[:variable_count])
        return State(codes[:code_count], offsets[:offset_count], variables, cube)

    def compute_branch_weights(self) -> Weights:
        """Return the lookahead weights of each variable's true and false branch, with shape (variables, 2)."""
        literal_weights, branch_weights = np.empty(len(self.workspace.values)), np.empty(len(self.workspace.values))
        propagation.fill_literal_weights(self.codes, self.clause_offsets, literal_weights, branch_weights)
        propagation.fill_branch_weights(self.codes, *self.workspace, literal_weights, branch_weights)
        return branch_weights[2:].reshape(-1, 2)

    @cached_property
    def literal_codes(self) -> dict[int, int]:
        """The code of each literal, by its number in the original formula."""
        literals = np.stack([self.variables, -self.variables], axis=1).ravel().tolist()
        return {literal: code for code, literal in enumerate(literals, 2)}

    @cached_property
    def workspace(self) -> Workspace:
        slot_count = len(self.variables) + 1  # variable 0 is the padding
        list_offsets, entries = np.zeros(4 * slot_count + 1, np.uint32), np.empty(2 * len(self.codes), np.uint32)
        propagation.build_occurrence_index(self.codes, self.clause_offsets, list_offsets, entries)
        return Workspace(list_offsets, entries, np.empty(2 * slot_count, np.uint8), np.empty(slot_count, np.uint32))


def create_conflict_state(cube: Cube) -> State:
    """Return the state of a refuted `cube`, which consists of one empty clause."""
    return State(np.empty(0, np.uint32), np.zeros(2, np.uint32), np.empty(0, np.int32), cube)
