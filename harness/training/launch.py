"""The setup around the training loop: the processes, the run's directory and lock, its trackers and its uploads."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from sdlm.errors import InputError
from sdlm.sudoku.hashing import Digests

from .config import Destination, Settings
from .history import TrainingResult
from .loop import Trainer, TrainingLoop
from .metadata import RunMetadata, TrainingInputs
from .storage import TrainingRun
from .uploads import upload_finished_run, upload_periodically


class Launcher:
    def __init__(self, settings: Settings, destination: Destination) -> None:
        self.settings, self.destination = settings, destination
        self.accelerator = create_accelerator(destination)
        self.device: torch.device = self.accelerator.device

    def run_training(
        self,
        create_trainer: Callable[[], Trainer],
        inputs: TrainingInputs,
        trained_on: Digests,
        loop_class: type[TrainingLoop] = TrainingLoop,
    ) -> TrainingResult:
        """Start or resume the run, and return a result with its last checkpoint.

        `create_trainer` is called once the run is locked and torch is seeded. `trained_on` has the class ids of the
        training rows, including those of the initial model.
        """
        accelerator = self.accelerator
        metadata = RunMetadata(self.settings, inputs, accelerator.num_processes)
        unique_ids = np.unique(trained_on.view("V32")).view(np.uint8).reshape(-1, 32)
        run = TrainingRun(self.destination.run_directory, metadata, unique_ids)
        repository = self.destination.push_to if accelerator.is_main_process else None
        with ExitStack() as stack:
            self.lock_run(run, stack)
            torch.manual_seed(self.settings.seed)
            trainer = create_trainer()
            if accelerator.is_main_process:
                run.save_metadata()
            with upload_periodically(run.directory, repository) if repository else nullcontext():
                accelerator.init_trackers(
                    "logs", {key: str(value) for key, value in metadata.flatten_parameters().items()}
                )
                history = loop_class(trainer, run, self.settings, accelerator).run_phases()
                if accelerator.is_main_process:
                    run.save_results(history)  # a process killed just after its last checkpoint has not written them
                accelerator.end_training()
            last_checkpoint = run.directory / history[-1].checkpoint
            if repository:
                upload_finished_run(run.directory, repository, last_checkpoint)
        return TrainingResult(last_checkpoint, run.directory, history)

    def lock_run(self, run: TrainingRun, stack: ExitStack) -> None:
        """The main process holds the lock until `stack` exits. If it cannot, every process raises its InputError."""
        error_message = None
        if self.accelerator.is_main_process:
            try:
                stack.enter_context(run.acquire_lock())
            except InputError as error:
                error_message = str(error)
        [error_message] = broadcast_object_list([error_message])
        if error_message:
            raise InputError(error_message)


def create_accelerator(destination: Destination) -> Accelerator:
    """Raise InputError if accelerate's configuration is unsupported, or the tracker of `destination` is missing."""
    tracker, use_cpu = destination.log_with, not torch.accelerator.is_available()
    try:
        accelerator = Accelerator(cpu=use_cpu, log_with=tracker, project_dir=str(destination.run_directory))
    except ValueError as error:
        raise InputError(f"accelerate could not start: {error}") from error
    if accelerator.distributed_type in ("DEEPSPEED", "FSDP") or accelerator.mixed_precision == "fp16":
        raise InputError("Training does not support DeepSpeed, FSDP or fp16. Change your accelerate configuration.")
    if tracker and not accelerator.log_with:
        raise InputError(f"The tracker {tracker} is not installed. Run: pip install {tracker}")
    return accelerator
