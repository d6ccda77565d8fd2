"""From options to a diffusion policy."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import load_file

from sdlm.errors import InputError

from ...api.options import flatten_config
from ...api.spec import LoadedPolicy, PolicySpec
from ...api.task import Settings
from ...models.checkpoints import read_checkpoint_record, read_trained_on
from ...models.files import get_display_name, hash_model_files, locate_model, resolve_model_path, translate_load_errors
from ...models.runtime import find_device
from ...models.vllm_engine import EngineManager
from ...tasks.board import BoardTask
from .config import RECURRENT_ARCHITECTURES, DiffusionConfig
from .decoding import Decoding, DiffusionPolicy
from .denoiser import create_denoiser
from .networks import create_network
from .trajectories import RecurrentDecoding, RecurrentPolicy

WEIGHTS_FILE_NAME = "model.safetensors"


@dataclass(frozen=True)
class DiffusionModelSpec:
    directory: Path
    network_settings: Settings
    decoding: Decoding | RecurrentDecoding
    device: str

    def create_empty_policy(self) -> DiffusionPolicy | RecurrentPolicy:
        """Return the policy with its network on the meta device."""
        with torch.device("meta"):
            if isinstance(self.decoding, RecurrentDecoding):
                return RecurrentPolicy(create_denoiser(self.network_settings), self.decoding)
            return DiffusionPolicy(create_network(self.network_settings), self.decoding)


def create_spec(config: DiffusionConfig) -> PolicySpec[DiffusionModelSpec]:
    directory = locate_model(config.model) if config.model else None
    record = directory and read_checkpoint_record(directory)
    if not (config.model and directory and record and record.kind == "diffusion"):
        raise InputError("The diffusion policy needs a checkpoint from `sdlm train diffusion` as --model.")
    decoding = resolve_decoding(config, record.settings)
    task = BoardTask.from_config(config.sampling, decoding.is_random, "set --noise above 0")
    model = DiffusionModelSpec(directory, record.settings, decoding, find_device(config.device))
    network = model.create_empty_policy().network
    parameter_count = sum(weight.numel() for weight in network.parameters())

    settings = {"policy": "diffusion", "model": hash_model_files(directory), "empties": config.empties}
    settings |= decoding.settings | task.settings
    details = f"{network.label}; {parameter_count:,} parameters; {decoding.label}"
    is_recurrent, chunk_size = isinstance(decoding, RecurrentDecoding), 64 if model.device == "cpu" else 1024
    return PolicySpec(
        name=f"{get_display_name(config.model)} ({details})",
        options=flatten_config(replace(config, model=resolve_model_path(config.model))),
        settings=settings | {"parameters": parameter_count, "device": model.device.partition(":")[0]},
        task=task,
        chunk_size=4 * chunk_size if is_recurrent else chunk_size,  # slots are idle at the end of each chunk
        load_arguments=model,
        training=record.training,
        trained_on=read_trained_on(directory),
        dependencies={"compiler": "off" if torch._dynamo.config.disable else "on"} if is_recurrent else {},
    )


def resolve_decoding(config: DiffusionConfig, checkpoint_settings: Settings) -> Decoding | RecurrentDecoding:
    feedback = {} if config.feedback is None else {"feedback": config.feedback}
    if checkpoint_settings["architecture"] in RECURRENT_ARCHITECTURES:
        return RecurrentDecoding.from_options(flatten_config(config.decoding) | feedback, checkpoint_settings["loops"])
    if feedback:
        raise InputError("--feedback applies only to a recurrent model. Remove it.")
    return Decoding.from_config(config.decoding)


def load_policy(spec: PolicySpec[DiffusionModelSpec], engines: EngineManager) -> LoadedPolicy:
    model, policy = spec.load_arguments, spec.load_arguments.create_empty_policy()
    with translate_load_errors(model.directory):
        policy.network.load_state_dict(load_file(model.directory / WEIGHTS_FILE_NAME), assign=True)
    policy.network.to(model.device).eval()
    return LoadedPolicy(policy, spec)
