"""A prompt template: from a grid to the chat messages for each of its empty cells."""

from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from jinja2 import meta, nodes

from sdlm.errors import InputError

from ...models.chat import ROLES, SANDBOX, parse_template, read_template_file

CELL_VARIABLES = {"row", "column", "turn"}
# What these define or render is not visible in the variables of a statement.
SCOPED_NODES: tuple[type[nodes.Node], ...] = (nodes.Assign, nodes.AssignBlock, nodes.Macro, nodes.Block)


def read_template(name: str) -> str:
    """Return the text of the template file `name`, or of the built-in template if `name` is "default"."""
    return read_template_file(name, Path(__file__).with_name("default_prompt.jinja"))


class GridMessages(NamedTuple):
    """The messages of a grid's empty cells. Each is its role's head followed by the cell's tail for that role."""

    heads: dict[str, str]  # by role
    tails: list[tuple[str, ...]]  # for each cell, in the order of `heads`


class Template:
    """A sandboxed Jinja template with a `user` block and an optional `system` block."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        try:
            tree = parse_template(text)
        except ValueError as error:
            raise self.create_error(str(error)) from error
        blocks = {block.name: block for block in tree.find_all(nodes.Block)}
        for block in blocks.values():
            split_block(block)
        self.template, self.roles = SANDBOX.from_string(tree), [role for role in ROLES if role in blocks]
        first, second = self.render_messages([0, 0] + [1] * 79, stage=1).tails
        if first == second:
            raise self.create_error("it does not identify the cell; use {{ row }} and {{ column }}")

    def create_error(self, cause: str) -> InputError:
        return InputError(f"The prompt {self.name} is invalid: {cause}. docs/cell-policy.md describes templates.")

    def render_messages(self, grid: list[int], stage: int) -> GridMessages:
        empties = [(cell // 9 + 1, cell % 9 + 1) for cell, digit in enumerate(grid) if not digit]
        rows = [grid[start : start + 9] for start in range(0, 81, 9)]
        context = self.template.new_context(
            {"stage": stage, "rows": rows, "empties": empties, "empty_count": len(empties)}
        )
        tail_blocks, tails = [self.template.blocks[f"{role}_tail"] for role in self.roles], []
        try:
            heads = {role: "".join(self.template.blocks[f"{role}_head"](context)) for role in self.roles}
            for turn, (row, column) in enumerate(empties, 1):
                context.vars.update(row=row, column=column, turn=turn)
                tails.append(tuple(["".join(render_block(context)) for render_block in tail_blocks]))
        except Exception as error:
            raise self.create_error(str(error).rstrip(".")) from error
        return GridMessages(heads, tails)


def split_block(block: nodes.Block) -> None:
    """Replace the body of `block` with two blocks: the leading statements that all cells share, and the rest."""
    statements: list[nodes.Node] = []
    for statement in block.body:
        is_output = isinstance(statement, nodes.Output)
        statements += [nodes.Output([child]) for child in statement.iter_child_nodes()] if is_output else [statement]

    def is_shared(statement: nodes.Node) -> bool:
        tree = nodes.Template([statement])
        tree.set_environment(SANDBOX)
        if any(tree.find_all(SCOPED_NODES)) or any(name.name == "self" for name in tree.find_all(nodes.Name)):
            return False
        return not CELL_VARIABLES & meta.find_undeclared_variables(tree)

    head = list(takewhile(is_shared, statements))
    parts = {"head": head, "tail": statements[len(head) :]}
    block.body = [
        nodes.Block(f"{block.name}_{name}", body, False, False, lineno=block.lineno) for name, body in parts.items()
    ]
