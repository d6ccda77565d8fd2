"""Users' prompt templates, which give chat messages, and the model's chat template, which joins them."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import StrictUndefined, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sdlm import limits
from sdlm.errors import InputError

if TYPE_CHECKING:
    from transformers import TokenizersBackend

type Message = dict[str, str]  # `role` and `content`, as chat templates expect

ROLES = ("system", "user")
SANDBOX = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
# The current date would change a prompt every day. This is a macro because transformers passes a template no functions.
DATE_FILTERS = "".join(f"|replace('%{code}', '{date(2024, 7, 26):%{code}}')" for code in "YmdbBaA")
FIXED_DATE_MACRO = "{% macro strftime_now(format) %}{{ format" + DATE_FILTERS + " }}{% endmacro %}"


def read_template_file(name: str, default_path: Path) -> str:
    """Return the text of the template file `name`, or of `default_path` if `name` is "default"."""
    path = default_path if name == "default" else Path(name)
    try:
        limits.SETTINGS.check_amount(path.stat().st_size)
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(f"The prompt {name} cannot be read ({error}). Pass a UTF-8 template, or `default`.") from error


def parse_template(text: str) -> nodes.Template:
    """Return the syntax tree of `text`. Raise ValueError unless it compiles and its blocks are roles."""
    try:
        block_names = set(SANDBOX.from_string(text).blocks)
    except Exception as error:
        raise ValueError(f"line {getattr(error, 'lineno', 1)}: {str(error).rstrip('.')}") from error
    if "user" not in block_names or not block_names <= set(ROLES):
        raise ValueError("it needs {% block user %}, and may have {% block system %} but no other block")
    return SANDBOX.parse(text)


def format_conversations(
    tokenizer: TokenizersBackend, conversations: list[list[Message]], **variables: object
) -> list[str]:
    """Return the prompt for each of `conversations`. `variables` go to the chat template, whose errors propagate."""
    if not (conversations and tokenizer.chat_template):
        return ["\n\n".join(message["content"] for message in messages) + "\n" for messages in conversations]
    chat_template = tokenizer.get_chat_template()
    texts: list[str] = tokenizer.apply_chat_template(
        conversations,
        chat_template=FIXED_DATE_MACRO + chat_template if "strftime_now" in chat_template else chat_template,
        tokenize=False,
        add_generation_prompt=True,
        **variables,
    )
    return texts
