"""From grids to token ids, for training and for both backends. What a grid's cells share is computed once."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sdlm.sudoku import Grids

from ...models.chat import format_conversations
from .answers import format_answer
from .template import Template
from .tokenization import PrefixSharingEncoder

if TYPE_CHECKING:
    from transformers import TokenizersBackend

type GridPrompts = list[list[int]]  # token ids, for each empty cell
type Prompts = list[GridPrompts]
type Tails = tuple[str, ...]  # of one cell's messages
type Markup = tuple[int | str, ...]

MAX_CACHED_MARKUPS = 256


class Prompter:
    """Applies a template, the tokenizer's chat template and the tokenizer."""

    def __init__(self, template: Template, tokenizer: TokenizersBackend) -> None:
        self.template, self.tokenizer = template, tokenizer
        self.encoder = PrefixSharingEncoder(tokenizer.backend_tokenizer)
        self.endings: dict[Markup, dict[Tails, str]] = {}

    def encode_prompts(self, grids: Grids, stage: int) -> Prompts:
        texts = [self.render_prompts(grid, stage) for grid in grids.tolist()]
        # A chat template adds the BOS token itself.
        return self.encoder.encode_groups(texts, add_special_tokens=not self.tokenizer.chat_template)

    def encode_answers(self, digit_sets: list[int]) -> list[list[int]]:
        """Return the target token ids for each of `digit_sets`, ending with the EOS token."""
        answers = self.encoder.encode_texts(list(map(format_answer, digit_sets)), add_special_tokens=False)
        return [[*answer, self.tokenizer.eos_token_id] for answer in answers]

    def render_prompts(self, grid: list[int], stage: int) -> list[str]:
        """Return the prompt text for each empty cell of `grid`.

        The chat template runs for the first cell. If it copies the heads verbatim, then another cell's prompt is the
        same text up to the last head, and an ending. That ending is reused once the chat template has produced it for
        the same tails, in a grid whose first prompt had the same markup.
        """
        heads, cell_tails = self.template.render_messages(grid, stage)
        if len(cell_tails) < 2:
            return self.apply_chat_template(heads, cell_tails)
        (first_text,) = self.apply_chat_template(heads, cell_tails[:1])
        shared_text, markup = split_markup(first_text, heads.values(), cell_tails[0][-1])
        if len(self.endings) > MAX_CACHED_MARKUPS:
            self.endings.clear()
        endings = self.endings.setdefault(markup, {}) if shared_text else {}
        new_tails = [tails for tails in cell_tails if tails not in endings]
        texts = dict(zip(new_tails, self.apply_chat_template(heads, new_tails), strict=True))
        endings |= {tails: text[len(shared_text) :] for tails, text in texts.items() if text.startswith(shared_text)}
        return [texts[tails] if tails in texts else shared_text + endings[tails] for tails in cell_tails]

    def apply_chat_template(self, heads: dict[str, str], cell_tails: list[Tails]) -> list[str]:
        conversations = [
            [{"role": role, "content": heads[role] + tail} for role, tail in zip(heads, tails, strict=True)]
            for tails in cell_tails
        ]
        try:
            return format_conversations(
                self.tokenizer, conversations, enable_thinking=False
            )  # too few tokens to reason
        except Exception as error:
            raise self.template.create_error(f"the model's chat template rejects it ({error})") from error


def split_markup(prompt: str, heads: Iterable[str], last_tail: str) -> tuple[str, Markup]:
    """Return `prompt` up to the end of `heads`, or "" if one is missing, and what the chat template put around them."""
    markup, remainder = [], prompt
    for head in filter(None, map(str.strip, heads)):
        before, match, remainder = remainder.partition(head)
        if not match:
            return "", ()
        markup.append(before)
    shared_text = prompt.removesuffix(remainder)
    return shared_text, (len(shared_text), *markup, remainder.replace(last_tail.strip(), "", 1))
