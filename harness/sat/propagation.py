"""Compiled unit propagation, simplification and lookahead.

Variable v, numbered from 1, has the literal codes 2v (positive) and 2v + 1 (negative), so `code ^ 1` negates. Code 0 is
always false, and pads short clauses. Clause i is `codes[clause_offsets[i]:clause_offsets[i + 1]]`, and contains no
variable twice.

The occurrence index has two lists for each literal c: list 2c for its short clauses and list 2c + 1 for its long ones.
List i has the entries from `list_offsets[i]` up to `list_offsets[i + 1]`, and entry j is `entries[2j:2j + 2]`. A short
clause's entry is its other two literals, so propagation never reads the clause itself. A long clause's entry is its
start and end in `codes`.
"""

import numpy as np
from numpy.typing import NDArray

from sdlm.sudoku.jit import jit_inline, jit_kernel

type Codes = NDArray[np.uint32]
type Indices = NDArray[np.uint32]
type Values = NDArray[np.uint8]  # FALSE, UNASSIGNED or TRUE, by code
type Weights = NDArray[np.float64]

FALSE, UNASSIGNED, TRUE = 0, 1, 2  # the kernels add and mask these values
MAX_SHORT_LENGTH = 3
CONFLICT = -1  # the branch weight of a failed literal

# A clause's weight is the product of its literals' weights. These average 1 / DECAY, so shorter clauses weigh more.
DECAY = 3.3
MIN_LITERAL_WEIGHT = 0.03
WEIGHT_ITERATIONS = 3
MIN_BRANCH_WEIGHT = 0.01  # so that if one branch reduces no clause, the other still affects their product
EPSILON = 1e-30


@jit_inline
def add_entry(list_index: int, first: int, second: int, list_offsets: Indices, entries: Codes) -> None:
    list_offsets[list_index] -= 1
    entries[2 * list_offsets[list_index]], entries[2 * list_offsets[list_index] + 1] = first, second


@jit_kernel
def build_occurrence_index(codes: Codes, clause_offsets: Indices, list_offsets: Indices, entries: Codes) -> None:
    """Fill `list_offsets`, which must be zeroed, and `entries` by counting sort."""
    for clause in range(len(clause_offsets) - 1):
        start, end = clause_offsets[clause], clause_offsets[clause + 1]
        for index in range(start, end):
            list_offsets[2 * codes[index] + (end - start > MAX_SHORT_LENGTH)] += 1
    for list_index in range(1, len(list_offsets)):
        list_offsets[list_index] += list_offsets[list_index - 1]
    for clause in range(len(clause_offsets) - 1):
        start, end = clause_offsets[clause], clause_offsets[clause + 1]
        if end - start > MAX_SHORT_LENGTH:
            for index in range(start, end):
                add_entry(2 * codes[index] + 1, start, end, list_offsets, entries)
        elif end > start:
            first = codes[start]
            second = codes[start + 1] if end - start > 1 else 0
            third = codes[start + 2] if end - start > 2 else 0
            add_entry(2 * first, second, third, list_offsets, entries)
            if second:
                add_entry(2 * second, first, third, list_offsets, entries)
            if third:
                add_entry(2 * third, first, second, list_offsets, entries)


@jit_inline
def reset_values(values: Values) -> None:
    for code in range(len(values)):
        values[code] = UNASSIGNED
    values[0], values[1] = FALSE, TRUE


@jit_inline
def assign_literal(code: int, values: Values, trail: Codes, trail_size: int) -> int:
    """Make `code` true, append it to `trail`, and return the new trail size."""
    values[code], values[code ^ 1], trail[trail_size] = TRUE, FALSE, code
    return trail_size + 1


@jit_inline
def propagate_units(
    codes: Codes, list_offsets: Indices, entries: Codes, values: Values, trail: Codes, trail_size: int
) -> tuple[int, bool]:
    """Extend `trail` with every literal that it implies. Return its new size, and whether there is a conflict."""
    propagated_count = 0
    while propagated_count < trail_size:
        list_index = 2 * (trail[propagated_count] ^ 1)
        propagated_count += 1
        # The values of a clause's literals sum to UNASSIGNED if it is unit, and to FALSE if it is falsified.
        for entry in range(list_offsets[list_index], list_offsets[list_index + 1]):
            first, second = entries[2 * entry], entries[2 * entry + 1]
            value_sum = values[first] + values[second]
            if value_sum == UNASSIGNED:
                trail_size = assign_literal(first if values[first] else second, values, trail, trail_size)
            elif value_sum == FALSE:
                return trail_size, True
        for entry in range(list_offsets[list_index + 1], list_offsets[list_index + 2]):
            value_sum, unit_code = 0, 0
            for index in range(entries[2 * entry], entries[2 * entry + 1]):
                if values[codes[index]]:
                    value_sum, unit_code = value_sum + int(values[codes[index]] == TRUE) + 1, codes[index]
                    if value_sum > UNASSIGNED:
                        break
            if value_sum == UNASSIGNED:
                trail_size = assign_literal(unit_code, values, trail, trail_size)
            elif value_sum == FALSE:
                return trail_size, True
    return trail_size, False


@jit_kernel
def propagate_assumptions(
    assumptions: Codes, codes: Codes, list_offsets: Indices, entries: Codes, values: Values, trail: Codes
) -> bool:
    """Fill `values` with `assumptions` and the literals that they imply. Return False on a conflict."""
    reset_values(values)
    trail_size = 0
    for code in assumptions:
        if values[code] == FALSE:
            return False
        if values[code] == UNASSIGNED:
            trail_size = assign_literal(code, values, trail, trail_size)
    return not propagate_units(codes, list_offsets, entries, values, trail, trail_size)[1]


@jit_kernel
def simplify_clauses(
    codes: Codes, clause_offsets: Indices, values: Values, new_codes: Codes, new_offsets: Indices, variable_map: Indices
) -> tuple[int, int, int]:
    """Drop the satisfied clauses and the false literals under `values`, and renumber the remaining variables.

    `variable_map` must be zeroed, and receives each remaining variable's old 0-based index. Return the filled lengths
    of `new_codes`, `new_offsets` and `variable_map`.
    """
    code_count, offset_count = 0, 1
    new_offsets[0] = 0
    for clause in range(len(clause_offsets) - 1):  # branchless: always write, and advance only past what is kept
        end, true_bits = code_count, 0
        for index in range(clause_offsets[clause], clause_offsets[clause + 1]):
            code = codes[index]
            value = values[code]
            new_codes[np.uintp(end)] = code
            end += value & UNASSIGNED
            true_bits |= value & TRUE
        is_kept = not true_bits
        code_count += is_kept * (end - code_count)
        new_offsets[np.uintp(offset_count)] = code_count
        offset_count += is_kept
    # `variable_map` first maps old numbers to new ones, and is then inverted in place.
    for index in range(code_count):
        variable_map[new_codes[index] >> 1] = 1
    variable_count = 0
    for variable in range(len(variable_map)):
        if variable_map[variable]:
            variable_count += 1
            variable_map[variable] = variable_count
    for index in range(code_count):
        new_codes[index] = 2 * variable_map[new_codes[index] >> 1] + (new_codes[index] & 1)
    for variable in range(len(variable_map)):
        if variable_map[variable]:
            variable_map[variable_map[variable] - 1] = variable - 1
    return code_count, offset_count, variable_count


@jit_inline
def weigh_long_clause(
    codes: Codes, start: int, end: int, false_code: int, values: Values, literal_weights: Weights
) -> float:
    """Return the weight of the unassigned literals of the clause `codes[start:end]`, or 0 if it is satisfied.

    It is also 0 unless `false_code` is the clause's first false literal, so that the clause is counted once.
    """
    weight, is_before_false_code = 1.0, True
    for index in range(start, end):
        code = codes[index]
        if code == false_code:
            is_before_false_code = False
        elif values[code] == UNASSIGNED and weight > EPSILON:
            weight *= literal_weights[code]
        elif values[code] != FALSE or is_before_false_code:
            return 0.0
    return weight


@jit_inline
def weigh_reduced_clauses(
    false_code: int, codes: Codes, list_offsets: Indices, entries: Codes, values: Values, literal_weights: Weights
) -> float:
    """Return the total weight of the clauses that contain `false_code` and are not satisfied."""
    weight = 0.0
    for entry in range(list_offsets[2 * false_code], list_offsets[2 * false_code + 1]):
        first, second = entries[2 * entry], entries[2 * entry + 1]
        weight += literal_weights[first] * literal_weights[second] * (values[first] & values[second] & UNASSIGNED)
    for entry in range(list_offsets[2 * false_code + 1], list_offsets[2 * false_code + 2]):
        start, end = entries[2 * entry], entries[2 * entry + 1]
        weight += weigh_long_clause(codes, start, end, false_code, values, literal_weights)
    return weight


@jit_kernel
def fill_literal_weights(codes: Codes, clause_offsets: Indices, literal_weights: Weights, totals: Weights) -> None:
    """Fill `literal_weights` by fixed-point iteration, with `totals` as scratch space.

    A literal's weight is proportional to the weight of the clauses that assigning it would reduce.
    """
    for code in range(len(literal_weights)):
        literal_weights[code] = 1 / DECAY
    for _ in range(WEIGHT_ITERATIONS):
        for code in range(len(literal_weights)):
            totals[code] = 0.0
        for clause in range(len(clause_offsets) - 1):
            start, end = clause_offsets[clause], clause_offsets[clause + 1]
            if end - start == MAX_SHORT_LENGTH:  # the most common case, unrolled
                first, second, third = codes[start], codes[start + 1], codes[end - 1]
                weight = literal_weights[first] * literal_weights[second] * literal_weights[third]
                totals[first] += weight
                totals[second] += weight
                totals[third] += weight
                continue
            weight = 1.0
            for index in range(start, end):
                weight *= literal_weights[codes[index]]
            for index in range(start, end):
                totals[codes[index]] += weight
        grand_total = EPSILON
        for code in range(2, len(literal_weights)):
            totals[code] /= literal_weights[code]  # the weight of its clauses without it
            grand_total += totals[code]
        scale = (len(literal_weights) - 2) / grand_total / DECAY
        for code in range(2, len(literal_weights)):
            literal_weights[code] = min(max(totals[code ^ 1] * scale, MIN_LITERAL_WEIGHT), 1.0)


@jit_kernel
def fill_branch_weights(
    codes: Codes,
    list_offsets: Indices,
    entries: Codes,
    values: Values,
    trail: Codes,
    literal_weights: Weights,
    branch_weights: Weights,
) -> None:
    """Fill `branch_weights` with the weight of the clauses that propagating each literal reduces, or with CONFLICT.

    Each implied literal counts as a clause that was reduced to a unit. Otherwise a literal that solves most of a
    puzzle, and so leaves few clauses unsatisfied, would get a low weight.
    """
    reset_values(values)
    for code in range(2, len(values)):
        trail_size = assign_literal(code, values, trail, 0)
        trail_size, has_conflict = propagate_units(codes, list_offsets, entries, values, trail, trail_size)
        weight = MIN_BRANCH_WEIGHT
        for index in range(0 if has_conflict else trail_size):
            weight += weigh_reduced_clauses(trail[index] ^ 1, codes, list_offsets, entries, values, literal_weights)
            weight += literal_weights[trail[index]] if index else 0.0
        branch_weights[code] = CONFLICT if has_conflict else weight
        for index in range(trail_size):
            values[trail[index]] = values[trail[index] ^ 1] = UNASSIGNED
