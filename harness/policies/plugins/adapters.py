"""From the object that a user's factory returns to a policy and its task."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from sdlm.errors import InputError, require_extra
from sdlm.sudoku import Grids
from sdlm.sudoku.text import parse_grids

from ...api.options import SamplingConfig, flatten_config, reject_other_options
from ...api.policy import Boards, CellPolicy, MaskedModel
from ...api.task import Settings, Task
from ...tasks.board import BoardTask, accepts_seeds
from ...tasks.cell import CellTask
from .config import PluginConfig
from .global_rngs import GloballySeededPolicy, seed_global_generators, serialize_generator_states
from .probe import hash_probe_answers

POLICY_METHODS = ("sets", "boards", "logits")  # in order of precedence
SHARED_OPTIONS = ("model", "option", "empties", "samples", "seed")


class AdaptedPolicy(NamedTuple):
    policy: Any  # what `task` queries
    task: Task[Any]
    settings: Settings
    probed_policy: Any  # what the fingerprint's probe queries


@dataclass(frozen=True)
class CellBoardsPolicy:
    """The last board of each attempt of a cell policy."""

    policy: CellPolicy
    task: CellTask

    def boards(self, puzzles: Grids) -> Boards:
        columns = self.task.run_rounds(self.policy, puzzles)
        return Boards(parse_grids(columns["board"])[0], columns.get("passes"), columns.get("tokens"))


def find_policy_method(policy: object) -> str | None:
    return next((name for name in POLICY_METHODS if callable(getattr(policy, name, None))), None)


def create_cell_task(config: PluginConfig) -> CellTask:
    return CellTask.from_config(config.task, default_mode="fill", default_stage=1)


def adapt_policy(policy: Any, config: PluginConfig) -> AdaptedPolicy:
    """Raise InputError for an option in `config` that does not apply to the method that `policy` has."""
    match find_policy_method(policy):
        case "sets":
            return adapt_cell_policy(policy, config)
        case "boards":
            return adapt_board_policy(policy, config)
        case "logits":
            return adapt_masked_model(policy, config)
    raise InputError(
        f"{config.policy} returned a {type(policy).__name__}, which needs a method `sets`, `boards` or `logits`."
    )


def adapt_cell_policy(policy: CellPolicy, config: PluginConfig) -> AdaptedPolicy:
    reject_other_options(flatten_config(config), *SHARED_OPTIONS, *vars(config.task))
    task = create_cell_task(config)
    unsampled = AdaptedPolicy(policy, task, asdict(task), policy)
    if task.mode == "sets" and flatten_config(config.sampling):
        raise InputError("--samples and --seed apply to boards, which --mode sets does not give. Use fill or search.")
    return seed_globally(CellBoardsPolicy(policy, task), unsampled, config)


def adapt_board_policy(policy: Any, config: PluginConfig) -> AdaptedPolicy:
    reject_other_options(flatten_config(config), *SHARED_OPTIONS)
    settings = asdict(create_cell_task(config))  # stored keys include these defaults
    adapted = AdaptedPolicy(policy, BoardTask.from_config(config.sampling), settings, policy)
    return adapted if accepts_seeds(policy) else seed_globally(policy, adapted, config)


def adapt_masked_model(model: MaskedModel, config: PluginConfig) -> AdaptedPolicy:
    """The probe takes one step, so that the fingerprint is that of the model under any decoding."""
    reject_other_options(flatten_config(config), *SHARED_OPTIONS, *vars(config.decoding))
    require_extra("models", "torch")
    from ..diffusion.decoding import Decoding, LogitsPolicy

    decoding = Decoding.from_config(config.decoding)
    task = BoardTask.from_config(config.sampling, decoding.is_random, "add --noise or --strategy random")
    policy, probed_policy = LogitsPolicy(model.logits, decoding), LogitsPolicy(model.logits, Decoding(steps=1))
    return AdaptedPolicy(policy, task, decoding.settings, probed_policy)


def seed_globally(board_policy: Any, unsampled: AdaptedPolicy, config: PluginConfig) -> AdaptedPolicy:
    """Return `board_policy`, which takes no `seeds`, under the sampling options, or `unsampled` if none has effect."""
    if config.sampling == SamplingConfig():
        return unsampled
    is_stochastic = detect_randomness(board_policy, config.task.empties)
    task = BoardTask.from_config(config.sampling, is_stochastic, "give it a method `boards(puzzles, seeds)`")
    if not is_stochastic:
        return unsampled
    policy = GloballySeededPolicy(board_policy)
    return AdaptedPolicy(policy, task, unsampled.settings | {"seeds_global_generators": True}, policy)


def detect_randomness(policy: Any, empties: int | None) -> bool:
    """Return False only if `policy` repeats its answers to the probe, and draws from no global generator for them."""
    with seed_global_generators(0):
        first = hash_probe_answers(policy, empties)  # this may import torch, and so add generators
        states, second = serialize_generator_states(), hash_probe_answers(policy, empties)
        return first is None or first != second or states != serialize_generator_states()
