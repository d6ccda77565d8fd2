"""The options of a board policy that mean the same on every backend, with their defaults resolved."""

from dataclasses import dataclass

from ...api.task import Settings
from .config import DEFAULT_MAX_TOKENS, BoardConfig
from .policy import ChatTask
from .prompts import BoardPrompt


@dataclass(frozen=True)
class Generation:
    prompt: BoardPrompt
    max_tokens: int
    temperature: float
    empties: int | None
    task: ChatTask

    @staticmethod
    def from_config(config: BoardConfig) -> Generation:
        temperature = config.temperature or 0.0
        task = ChatTask.from_config(config.sampling, temperature > 0, "set --temperature above 0")
        prompt = BoardPrompt.from_name(config.prompt)
        return Generation(prompt, config.max_tokens or DEFAULT_MAX_TOKENS, temperature, config.empties, task)

    @property
    def settings(self) -> Settings:
        values = {"max_tokens": self.max_tokens, "temperature": self.temperature, "empties": self.empties}
        return {"policy": "board", "prompt": self.prompt.digest} | values | self.task.settings

    def format_name(self, model_name: str) -> str:
        return f"{model_name} (board{f', temperature {self.temperature:g}' if self.temperature else ''})"

    def compute_chunk_size(self, reply_count: int) -> int:
        """Return the number of puzzles that have about `reply_count` replies."""
        return max(reply_count // self.task.samples, 1)
