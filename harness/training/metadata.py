"""Everything that determines a run's weights, as stored in training.json and in each checkpoint's record."""

from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from sdlm.sudoku import CELLS

from ..api.spec import TrainingMetadata, hash_json
from .config import CellSettings, RunSettings
from .history import HistoryEntry

FORMAT, FORMAT_VERSION = "sdlm-training", 1
CONSTRAINT_ARCHITECTURES = ("looped", "recurrent")  # those with the rows, columns and boxes built in


class TrainingInputs(msgspec.Struct, frozen=True, kw_only=True):
    """The initial model and the data, identified by content. A field that is set replaces the setting of its name."""

    model: str | dict[str, Any] | UnsetType = UNSET  # a digest, `scratch`, or the settings of a selector checkpoint
    adapter: str | UnsetType | None = UNSET  # a digest
    prompt: str | UnsetType = UNSET  # the template's text
    dtype: str | UnsetType = UNSET
    rank: int | UnsetType | None = UNSET
    content_hashes: dict[str, str] = msgspec.field(name="data")
    ratings: list[int] | UnsetType = UNSET  # of the puzzles that this run or its initial model was trained on


@dataclass(frozen=True)
class RunMetadata:
    settings: RunSettings
    inputs: TrainingInputs
    process_count: int

    def flatten_parameters(self) -> dict[str, Any]:
        inputs: dict[str, Any] = msgspec.to_builtins(self.inputs)
        return self.settings.flatten_fields() | inputs | {"processes": self.process_count}

    def create_document(self) -> dict[str, Any]:
        """Return the content of training.json."""
        header = {"format": FORMAT, "format_version": FORMAT_VERSION, "kind": self.settings.kind}
        return header | self.flatten_parameters()

    def create_checkpoint_metadata(self, entry: HistoryEntry) -> TrainingMetadata:
        """Return the `training` field of the record for the checkpoint of `entry`.

        Its `recipe` is equal for the checkpoints of one phase of runs that differ only in their seed.
        """
        has_puzzles = self.inputs.ratings is not UNSET
        metadata: TrainingMetadata = {
            "seed": self.settings.seed,
            "data": self.inputs.content_hashes,
            "ratings": self.inputs.ratings if has_puzzles else None,
            "recipe": hash_json([self.create_document() | {"seed": None}, entry.phase]),
            **msgspec.to_builtins(entry),
        }
        if has_puzzles:
            empties = self.settings.empties if isinstance(self.settings, CellSettings) else CELLS
            metadata["empties"] = None if empties == CELLS else empties
        if architecture := self.flatten_parameters().get("architecture"):
            metadata["given_constraints"] = architecture in CONSTRAINT_ARCHITECTURES
        return metadata
