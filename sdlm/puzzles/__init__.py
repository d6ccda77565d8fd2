"""Reading and writing of puzzle files. See docs/puzzle-files.md.

`discovery` finds the inputs in a directory, `tables` streams a file of any format as Arrow tables, `columns` selects a
column, `cells` converts it to grids, and `rows` validates them. `reading` connects these steps.
"""

from .columns import Labels
from .discovery import PuzzleInput, find_inputs
from .reading import read_input, read_rows
from .rows import PROBLEMS, Rows
from .tables import is_puzzle_file

__all__ = ["PROBLEMS", "Labels", "PuzzleInput", "Rows", "find_inputs", "is_puzzle_file", "read_input", "read_rows"]
