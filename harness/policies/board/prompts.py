"""From a puzzle to chat messages, for every backend and for the Inspect task."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from jinja2 import Template

from sdlm.errors import InputError

from ...models.chat import ROLES, SANDBOX, Message, parse_template, read_template_file

type Conversation = list[Message]

DEFAULT_TEMPLATE_PATH = Path(__file__).with_name("default_prompt.jinja")
PROBE_PUZZLE = [0] * 64 + [*range(1, 10), *range(1, 9)]  # for checking a template and measuring a prompt's length


@dataclass(frozen=True)
class BoardPrompt:
    """A sandboxed Jinja template with a `user` block and an optional `system` block."""

    name: str
    source: str

    @staticmethod
    def from_name(name: str | None) -> BoardPrompt:
        """Return the validated template in the file `name`, or the built-in one if `name` is None or "default"."""
        name = name or "default"
        prompt = BoardPrompt(name, read_template_file(name, DEFAULT_TEMPLATE_PATH))
        if prompt.render_conversation(PROBE_PUZZLE) == prompt.render_conversation(PROBE_PUZZLE[::-1]):
            raise prompt.create_error("it does not show the puzzle; use {{ rows }} or {{ puzzle }}")
        return prompt

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()

    def create_error(self, cause: str) -> InputError:
        return InputError(f"The prompt {self.name} is invalid: {cause}. docs/board-policy.md describes templates.")

    def render_conversation(self, puzzle: list[int]) -> Conversation:
        """Return the messages for `puzzle`, which has 81 digits with 0 for an empty cell."""
        rows = [puzzle[start : start + 9] for start in range(0, 81, 9)]
        variables = {"rows": rows, "puzzle": "".join(map(str, puzzle)), "empty_count": puzzle.count(0)}
        try:
            template = compile_template(self.source)
            return [
                {"role": role, "content": "".join(template.blocks[role](template.new_context(variables)))}
                for role in ROLES
                if role in template.blocks
            ]
        except Exception as error:
            raise self.create_error(str(error).rstrip(".")) from error


@lru_cache(maxsize=8)  # a compiled template cannot be pickled, so BoardPrompt holds only the source
def compile_template(source: str) -> Template:
    return SANDBOX.from_string(parse_template(source))
