"""Options and commands for training runs of a few steps."""

import os
import sys
from pathlib import Path

from sdlm.harness import training
from tests.releases import format_flags

COMMON_OPTIONS = {"width": 32, "batch_size": 2, "validation_rows": 7, "checkpoint_every": 2, "max_steps": 8}
OPTIONS_BY_KIND = {
    "cell": COMMON_OPTIONS | {"empties": 5, "last_stage": 2, "max_steps": 4},
    "diffusion": COMMON_OPTIONS | {"updates": 3, "loops": 1},
    "selector": COMMON_OPTIONS | {"max_length": 300},
}
SDLM_COMMAND = [sys.executable, "-m", "sdlm"]
TWO_PROCESS_COMMAND = [
    *(sys.executable, "-m", "accelerate.commands.launch"),
    *("--multi_gpu", "--num_processes=2", "--main_process_port=0"),
]


def create_environment():
    return os.environ | {"PYTHONPATH": str(Path(__file__).parents[3]), "GLOO_SOCKET_IFNAME": "lo"}


def format_arguments(kind, release):
    return ["train", kind, "--data", str(release), "--output-dir", ".", "--json", *format_flags(OPTIONS_BY_KIND[kind])]


def run_training(kind, release, output_directory, **options):
    train_model = getattr(training, f"train_{kind}")
    return train_model(data=release, output_dir=output_directory, **OPTIONS_BY_KIND[kind] | options)
