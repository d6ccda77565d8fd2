"""Color refinement: hashes that distinguish a grid's lines and are invariant under its symmetries.

Each cell starts with a color, and repeatedly mixes in the colors of the cells in its lines, its box and its digit.
That alone cannot separate the cells of a full grid, so the first color counts the `a b / b a` rectangles through it.
"""

from .grids import CELLS, get_box_index
from .jit import jit_inline
from .simd import Block, Lanes, allocate_slice, broadcast_to_slice, where

REFINEMENT_ROUNDS = 2


@jit_inline
def hash_color(color: Lanes, salt: int) -> Lanes:
    """Return a hash of `color` and `salt`, so that sums of different colors rarely collide."""
    color = (color + salt) * 0x88B5
    color = (color ^ color >> 7) * 0xDB2D
    return color ^ color >> 9


@jit_inline
def count_rectangles(cells: Block, colors: Block) -> None:
    """Set `colors` to the number of `a b / b a` rectangles through each of `cells`, plus 256 for an empty cell."""
    values = allocate_slice(CELLS)  # each empty cell gets a unique value
    for cell in range(CELLS):
        values[cell] = where(cells[cell], cells[cell], broadcast_to_slice(10 + cell))
        colors[cell] = (cells[cell] == 0) << 8
    pairs = allocate_slice(9)  # by column: its values in the two rows
    for top in range(0, CELLS, 9):
        for bottom in range(top + 9, CELLS, 9):
            for column in range(9):
                pairs[column] = values[top + column] << 8 | values[bottom + column]
            for column in range(9):
                reversed_pair = values[bottom + column] << 8 | values[top + column]
                count = values[top + column] == values[bottom + column]  # true is -1: a column cannot pair with itself
                for other_column in range(9):
                    count -= pairs[other_column] == reversed_pair
                colors[top + column] += count
                colors[bottom + column] += count


@jit_inline
def compute_line_colors(colors: Block, lines: Block, bands: Block) -> None:
    """From the cell `colors`, write those of the 9 rows and 9 columns to `lines`, and of the six bands to `bands`."""
    for line in range(9):
        row = column = broadcast_to_slice(0)
        for position in range(9):
            row += colors[9 * line + position]
            column += colors[9 * position + line]
        lines[line], lines[9 + line] = hash_color(row, 1), hash_color(column, 1)
    for band in range(6):
        bands[band] = hash_color(lines[3 * band] + lines[3 * band + 1] + lines[3 * band + 2], 2)


@jit_inline
def refine_cell_colors(cells: Block, colors: Block, lines: Block, bands: Block) -> None:
    """Hash the colors of each cell's digit, row, column and box into its entry of `colors`."""
    boxes, digits = allocate_slice(9), allocate_slice(9)
    for index in range(9):
        boxes[index] = digits[index] = 0
    for cell in range(CELLS):
        boxes[get_box_index(cell)] += colors[cell]
        for digit in range(9):
            digits[digit] += colors[cell] & (cells[cell] == digit + 1)
    for index in range(9):
        boxes[index] = hash_color(boxes[index], 3) + bands[index // 3] + bands[3 + index % 3]
        digits[index] = hash_color(digits[index], 4)
    for cell in range(CELLS):
        digit_color = broadcast_to_slice(0)
        for digit in range(9):
            digit_color = where(cells[cell] == digit + 1, digits[digit], digit_color)
        combined = colors[cell] + digit_color + lines[cell // 9] + lines[9 + cell % 9] + boxes[get_box_index(cell)]
        colors[cell] = hash_color(combined, 5)


@jit_inline
def compute_colors(cells: Block, lines: Block, bands: Block) -> None:
    """Write the colors of the 18 lines and 6 bands of the grids in `cells` to `lines` and `bands`, all slices."""
    colors = allocate_slice(CELLS)
    count_rectangles(cells, colors)
    for cell in range(CELLS):
        colors[cell] = hash_color(colors[cell], 6)
    for round_index in range(REFINEMENT_ROUNDS + 1):
        compute_line_colors(colors, lines, bands)
        if round_index < REFINEMENT_ROUNDS:
            refine_cell_colors(cells, colors, lines, bands)
