"""Slow reference implementations that define what the kernels compute. A grid is a list of 81 digits."""

from itertools import combinations, permutations, product

import numpy as np

DIGITS = frozenset(range(1, 10))
UNITS = (
    [[9 * row + column for column in range(9)] for row in range(9)]
    + [[9 * row + column for row in range(9)] for column in range(9)]
    + [[27 * (box // 3) + 3 * (box % 3) + 9 * (k // 3) + k % 3 for k in range(9)] for box in range(9)]
)
PEERS = [{other for unit in UNITS if cell in unit for other in unit} - {cell} for cell in range(81)]


def parse_grids(texts):
    return np.array([[int(c) for c in text.replace(".", "0")] for text in texts], np.uint8).reshape(-1, 81)


def format_grid(grid):
    return "".join(map(str, grid))


def place_digit(grid, cell, digit):
    return [*grid[:cell], digit, *grid[cell + 1 :]]


def obeys_rules(grid):
    return all(grid[a] != grid[b] or not grid[a] for unit in UNITS for a, b in combinations(unit, 2))


def iter_consistent_digits(grid, cell, stage):
    """Yield the lookahead set of `cell` at `stage` lazily, so that testing whether it is empty is cheap."""
    for digit in sorted(DIGITS - {grid[peer] for peer in PEERS[cell]}):
        next_grid = place_digit(grid, cell, digit)
        if stage == 1 or all(
            any(iter_consistent_digits(next_grid, other, stage - 1)) for other in range(81) if not next_grid[other]
        ):
            yield digit


def iter_solutions(grid):
    if not obeys_rules(grid):
        return
    if all(grid):
        yield grid
        return
    candidates = {cell: list(iter_consistent_digits(grid, cell, 1)) for cell in range(81) if not grid[cell]}
    cell = min(candidates, key=lambda cell: len(candidates[cell]))
    for digit in candidates[cell]:
        yield from iter_solutions(place_digit(grid, cell, digit))


LAYOUTS = ((0, 1, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0), (0, 2, 1), (1, 0, 2))


def propagate_rules(cells, layouts):
    """Apply the rules of docs/difficulty.md to the candidates `cells` and the open `layouts`. False on a conflict."""
    previous_size = None
    while previous_size != (size := sum(map(len, [*cells, *layouts.values()]))):
        previous_size = size
        for band, box, line in product(range(6), range(3), range(3)):
            triad = UNITS[3 * band + line][3 * box : 3 * box + 3]
            triad_layouts = {k for k in range(6) if LAYOUTS[k][box] == line}
            candidates = set().union(*(cells[cell] for cell in triad))
            possible = {d for d in candidates if layouts[band, d] & triad_layouts}
            required = {d for d in possible if layouts[band, d] <= triad_layouts or {d} in (cells[c] for c in triad)}
            required = possible if len(possible) == 3 else required
            possible = required if len(required) == 3 else possible
            if len(possible) < 3 or len(required) > 3:
                return False
            for digit in DIGITS:
                if digit in required:
                    layouts[band, digit] &= triad_layouts
                elif digit not in possible:
                    layouts[band, digit] -= triad_layouts
            for cell in triad:
                others = [cells[c] for c in triad if c != cell]
                cells[cell] = cells[cell] & possible - {d for other in others if len(other) == 1 for d in other}
                forced = cells[cell] & required - others[0] - others[1]
                cells[cell] = forced or cells[cell]
                if len(forced) > 1 or not cells[cell]:
                    return False
    return all(layouts.values())


def compute_rating(grid):
    decision_count = 0
    stack = [
        ([{d} if d else set(DIGITS) for d in grid], {key: frozenset(range(6)) for key in product(range(6), DIGITS)})
    ]
    while stack:
        cells, layouts = stack.pop()
        if not propagate_rules(cells, layouts):
            continue
        sizes = {band: sum(len(layouts[band, d]) for d in DIGITS) for band in range(6)}
        unsolved = [band for band in sizes if sizes[band] > 9]
        if not unsolved:
            return decision_count
        band = min(unsolved, key=sizes.get)
        digit = min((d for d in DIGITS if len(layouts[band, d]) > 1), key=lambda d: (min(len(layouts[band, d]), 4), d))
        first_layout, key = {min(layouts[band, digit])}, (band, digit)
        stack += [
            (list(cells), layouts | {key: layouts[key] - first_layout}),
            (list(cells), layouts | {key: frozenset(first_layout)}),
        ]
        decision_count += 1
    return -1


LINE_ORDERS = np.array(
    [
        [3 * band + line for band, lines in zip(bands, line_orders, strict=True) for line in lines]
        for bands in permutations(range(3))
        for line_orders in product(permutations(range(3)), repeat=3)
    ]
)


def are_equivalent(grid, other):
    """Return whether any of the 3,359,232 arrangements of `grid` equals `other` next_grid a renaming of digits."""
    square = np.reshape(grid, (9, 9))
    for orientation in (square, square.T):
        rows, columns = np.divmod(np.arange(1296**2), 1296)
        first_cells = {}
        for cell, digit in enumerate(other):
            values = [
                orientation[LINE_ORDERS[rows, c // 9], LINE_ORDERS[columns, c % 9]]
                for c in (cell, first_cells.setdefault(digit, cell))
            ]
            is_match = (values[0] == values[1]) & ((values[0] == 0) == (digit == 0))
            rows, columns = rows[is_match], columns[is_match]
        if len(rows) and len(set(grid)) == len(set(other)):
            return True
    return False


def apply_random_symmetry(grid, seed):
    """Return `grid` transposed, with lines reordered and digits renamed. Equal seeds give equal symmetries."""
    rng = np.random.default_rng(seed)
    rows, columns = LINE_ORDERS[rng.integers(1296, size=2)]
    return np.append(0, rng.permutation(9) + 1).astype(np.uint8)[np.reshape(grid, (9, 9)).T[rows][:, columns].ravel()]


def count_search_rounds(grid, predict_sets, budget):
    """Return the rounds that the search mode of docs/evaluating.md uses, and whether it solves `grid`.

    `predict_sets` maps a grid to {cell: sorted digits}.
    """
    stack, round_count = [grid], 0
    while stack:
        grid = stack.pop()
        if not obeys_rules(grid):
            continue
        if all(grid) or round_count == budget:
            return round_count, all(grid)
        sets, round_count = predict_sets(grid), round_count + 1
        cell = min(sets, key=lambda cell: len(sets[cell]))
        if len(sets[cell]) == 1:
            stack.append([sets[c][0] if len(sets.get(c, ())) == 1 else grid[c] for c in range(81)])
        else:
            stack += [place_digit(grid, cell, digit) for digit in reversed(sets[cell])]
    return round_count, False
