"""The settings of a training run. A preset is a TOML file of settings, which options override.

The fields of the `Settings` classes are the keys of presets and of training.json, and are hashed into the recipe.
"""

import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import ClassVar, Self

from sdlm.documents import read_document
from sdlm.errors import InputError
from sdlm.hub import is_repository_id

from ..api.fields import Interval, declare_option, format_flag
from ..api.options import Config, Options
from ..policies.diffusion.config import RECURRENT_ARCHITECTURES

POSITIVE_INTEGERS, NON_NEGATIVE_INTEGERS = range(1, 10**9 + 1), range(10**9)
UNIT_INTERVAL, LEARNING_RATES = Interval(0, 1), Interval(0, 1e30)
SCRATCH = "scratch"  # as --model: initialize a small model randomly
DEFAULT_PRESET = "tiny"
RECURRENT_DEFAULTS = {"unroll": 8, "signal": 0.15, "noise": 1.6, "feedback": 0.7, "min_rating": 0}
PRESETS_DIRECTORY = Path(__file__).parent / "presets"


@dataclass(frozen=True)
class Destination(Config):
    """Where a run's output is written. No field affects the weights."""

    output_dir: str = declare_option(str, "The directory for checkpoints (default: trained/KIND).")
    name: str = declare_option(str, "The name of the run (default: PRESET-seedSEED).")
    push_to: str | None = declare_option(
        str, "A Hub repository to upload checkpoints and results to, every 15 minutes."
    )
    log_with: str | None = declare_option(str, "One of accelerate's trackers, such as tensorboard or wandb.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.push_to and not is_repository_id(self.push_to):
            raise InputError(f"--push-to must have the form owner/name, not {self.push_to!r}.")
        if not re.fullmatch(r"\w[\w.-]*", self.name):
            raise InputError(f"--name must consist of letters, digits, '.', '_' and '-', not {self.name!r}.")

    @property
    def run_directory(self) -> Path:
        return Path(self.output_dir, "checkpoints", self.name)


@dataclass(frozen=True)
class RunSettings(Config):
    """The settings that every kind of model has."""

    kind: ClassVar[str]
    pretrained_preset: ClassVar[str] = DEFAULT_PRESET  # the default with --model or --adapter

    seed: int = declare_option(int, "Determines the initial weights and every batch.", range(2**32), 0)
    validation_rows: int = declare_option(int, "The number of rows to validate on.", POSITIVE_INTEGERS, 384)

    def flatten_fields(self) -> Options:
        """Return the settings as training.json stores them."""
        return asdict(self)

    @classmethod
    def list_presets(cls) -> list[str]:
        return sorted(path.stem for path in (PRESETS_DIRECTORY / cls.kind).glob("*.toml"))

    @classmethod
    def read_preset(cls, preset: str | Path) -> Options:
        """Return the values in `preset`, which is the name of a built-in preset or the path of a TOML file."""
        path = PRESETS_DIRECTORY / cls.kind / f"{preset}.toml" if preset in cls.list_presets() else Path(preset)
        remedy = f"Pass a TOML file of settings, or one of {', '.join(cls.list_presets())}."
        try:
            values = read_document(path)
        except (OSError, ValueError) as error:
            raise InputError(f"The preset {preset} cannot be read ({error}). {remedy}") from error
        if not values:
            raise InputError(f"The preset {preset} contains no settings. {remedy}")
        return values

    @classmethod
    def from_preset(cls, preset: str | Path | None, overrides: Options) -> tuple[Self, Destination]:
        """Return the settings and the destination from `preset` and those `overrides` that are not None."""
        if preset is None:
            is_pretrained = overrides.get("adapter") or overrides.get("model") not in (None, SCRATCH)
            preset = cls.pretrained_preset if is_pretrained else DEFAULT_PRESET
        values = cls.read_preset(preset) | {name: value for name, value in overrides.items() if value is not None}
        destination = {field.name: values.pop(field.name) for field in fields(Destination) if field.name in values}
        if unknown_names := values.keys() - {field.name for field in fields(cls)}:
            raise InputError(f"{min(unknown_names)!r} is not a setting. `sdlm train {cls.kind} --help` lists them.")
        settings = cls(**values)
        defaults = {"output_dir": f"trained/{cls.kind}", "name": f"{Path(preset).stem}-seed{settings.seed}"}
        return settings, Destination(**defaults | destination)


@dataclass(frozen=True)
class Settings(RunSettings):
    """The settings of the training loop, which every neural network shares."""

    max_steps: int | None = declare_option(int, "Limit every phase to this many steps.", POSITIVE_INTEGERS)
    batch_size: int = declare_option(int, "Examples per batch and process.", range(1, 100_001), 8)
    accumulation: int = declare_option(int, "Batches per optimizer step.", range(1, 10_001), 1)
    warmup: float = declare_option(
        float, "The fraction of a phase in which the learning rate rises to its peak.", UNIT_INTERVAL, 0.05
    )
    weight_decay: float = declare_option(float, "The weight decay, for matrices only.", UNIT_INTERVAL, 0.0)
    augment: bool = declare_option(bool, "Train on symmetric copies whose rating occurs in `train`.", (), True)
    checkpoint_every: int = declare_option(
        int, "Steps between validations, each of which saves a checkpoint.", POSITIVE_INTEGERS, 250
    )


@dataclass(frozen=True)
class CellSettings(Settings):
    """The defaults are the reference settings, without backtracking."""

    kind = "cell"
    pretrained_preset = "ctrl_nobt"

    model: str = declare_option(
        str, f"The base model, a full-model checkpoint, or `{SCRATCH}`.", (), "Qwen/Qwen2.5-1.5B-Instruct"
    )
    adapter: str | None = declare_option(str, "An adapter to continue training.")
    prompt: str | None = declare_option(str, "A template file, or `default` (default: the checkpoint's prompt).")
    dtype: str | None = declare_option(
        str, "The dtype of a frozen base model (default: bfloat16 on a GPU that supports it).", ("float32", "bfloat16")
    )
    empties: int = declare_option(int, "Empty cells in a training grid; 81 reveals none.", range(1, 82), 20)

    rank: int | None = declare_option(
        int, "The LoRA rank for all linear layers (default: 32); 0 trains all weights.", range(513)
    )
    alpha: int = declare_option(int, "The LoRA scaling parameter.", POSITIVE_INTEGERS, 64)
    dropout: float = declare_option(float, "The LoRA dropout during SFT.", UNIT_INTERVAL, 0.05)
    width: int = declare_option(int, "The hidden size of a model from scratch.", range(32, 8193, 32), 128)
    layers: int = declare_option(int, "The number of layers of a model from scratch.", range(1, 129), 2)

    first_stage: int = declare_option(int, "The stage to start at.", range(1, 4), 1)
    first_phase: str = declare_option(str, "The phase to start that stage at.", ("sft", "grpo"), "sft")
    last_stage: int = declare_option(int, "The stage to stop after.", range(1, 4), 3)
    sft_steps: int = declare_option(int, "Steps of stage 1's SFT phase.", NON_NEGATIVE_INTEGERS, 2000)
    later_sft_steps: int = declare_option(int, "Steps of each later SFT phase.", NON_NEGATIVE_INTEGERS, 2000)
    grpo_steps: int = declare_option(int, "Steps of each GRPO phase.", NON_NEGATIVE_INTEGERS, 500)
    learning_rate: float = declare_option(float, "The peak learning rate of stage 1's SFT.", LEARNING_RATES, 2e-4)
    later_learning_rate: float = declare_option(float, "The peak learning rate of later SFT.", LEARNING_RATES, 5e-5)
    grpo_learning_rate: float = declare_option(float, "The peak learning rate of GRPO.", LEARNING_RATES, 1e-6)

    samples: int = declare_option(int, "GRPO samples per prompt.", range(2, 65), 4)
    reuse: int = declare_option(int, "GRPO updates per set of samples.", range(1, 17), 2)
    clip: float = declare_option(float, "GRPO clips probability ratios to 1 +/- this value.", UNIT_INTERVAL, 0.2)

    remember_rate: float = declare_option(
        float, "The fraction of SFT steps that rehearse an earlier stage.", UNIT_INTERVAL, 0.0
    )
    backtrack_detect_threshold: float = declare_option(
        float, "A stage has regressed if its exact-set rate is below this.", UNIT_INTERVAL, 0.0
    )
    backtrack_pool_rows: int | None = declare_option(
        int, "The number of puzzles to rehearse earlier stages on (default: all).", POSITIVE_INTEGERS
    )


@dataclass(frozen=True)
class DiffusionSettings(Settings):
    kind = "diffusion"

    architecture: str = declare_option(
        str, "The network's architecture.", ("looped", "transformer", *RECURRENT_ARCHITECTURES), "looped"
    )
    width: int = declare_option(int, "The hidden size: a multiple of 16, or of 8 if recurrent.", range(8, 8193, 8), 32)
    layers: int = declare_option(int, "The number of layers of the transformer.", range(1, 129), 4)
    loops: int = declare_option(int, "Passes of a looped or recurrent block per decoding step.", range(1, 1025), 6)
    steps: int = declare_option(int, "The number of batches to train on.", POSITIVE_INTEGERS, 1000)
    updates: int = declare_option(
        int, "Optimizer updates per batch, between which its boards and states are kept.", POSITIVE_INTEGERS, 24
    )
    learning_rate: float = declare_option(float, "The peak learning rate.", LEARNING_RATES, 1e-3)

    unroll: int | None = declare_option(int, "If recurrent: the steps that gradients span.", range(1, 1025))
    signal: float | None = declare_option(
        float, "If recurrent: the weight of the solution under noise of scale 1.", Interval(0, 1000)
    )
    noise: float | None = declare_option(float, "If recurrent: the noise while training decodes.", Interval(0, 1000))
    feedback: float | None = declare_option(
        float, "If recurrent: the weight of the last prediction while training decodes.", Interval(0, 1000)
    )
    min_rating: int | None = declare_option(
        int, "If recurrent: train only on puzzles with at least this rating.", NON_NEGATIVE_INTEGERS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, default in RECURRENT_DEFAULTS.items():
            if self.is_recurrent and getattr(self, name) is None:
                object.__setattr__(self, name, default)
            elif not self.is_recurrent and getattr(self, name) is not None:
                raise InputError(f"{format_flag(name)} does not apply to --architecture {self.architecture}.")
        if self.width % 16 and not self.is_recurrent:
            raise InputError(f"--width must be a multiple of 16 for {self.architecture}, not {self.width}.")

    @property
    def is_recurrent(self) -> bool:
        return self.architecture in RECURRENT_ARCHITECTURES

    def flatten_fields(self) -> Options:
        """A masked network's run does not store the recurrent settings, which would change its recipe."""
        return {
            name: value for name, value in asdict(self).items() if self.is_recurrent or name not in RECURRENT_DEFAULTS
        }


@dataclass(frozen=True)
class PairwiseSettings(RunSettings):
    kind = "pairwise"

    rows: int = declare_option(int, "The number of training solutions to fit.", POSITIVE_INTEGERS, 4096)
    batch_size: int = declare_option(int, "Solutions per step.", range(1, 100_001), 256)
    steps: int = declare_option(int, "The number of gradient steps.", POSITIVE_INTEGERS, 60)
    learning_rate: float = declare_option(float, "The learning rate.", Interval(0, 100), 0.5)
    shrinkage: float = declare_option(float, "The L1 penalty on the weights.", UNIT_INTERVAL, 0.003)


@dataclass(frozen=True)
class SelectorSettings(Settings):
    kind = "selector"
    pretrained_preset = "reference"

    model: str = declare_option(str, f"The backbone, a selector checkpoint, or `{SCRATCH}`.", (), "Qwen/Qwen3-0.6B")
    width: int = declare_option(int, "The hidden size of a model from scratch.", range(32, 8193, 32), 64)
    layers: int = declare_option(int, "The number of layers of a model from scratch.", range(1, 129), 1)
    max_length: int = declare_option(int, "Truncate each state to this many tokens.", range(16, 10**7), 8192)
    depth: int = declare_option(int, "Maximum decisions between a formula and a training state.", range(65), 4)
    epochs: int = declare_option(int, "The mean number of states sampled per training row.", POSITIVE_INTEGERS, 8)
    steps: int | None = declare_option(int, "The number of steps; overrides --epochs.", POSITIVE_INTEGERS)
    learning_rate: float = declare_option(float, "The peak learning rate.", LEARNING_RATES, 5e-6)
