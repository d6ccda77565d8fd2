"""From `--workers` and `--ray-address` to an executor."""

from contextlib import AbstractContextManager, closing

from sdlm.errors import InputError, require_extra

from .base import Executor
from .local import LocalExecutor


def open_executor(worker_count: int | None, ray_address: str | None) -> AbstractContextManager[Executor]:
    """Return a context that yields a Ray executor, or without `worker_count` a local one, and then frees its models."""
    if worker_count is None:
        if ray_address:
            raise InputError("--ray-address needs --workers, the number of workers to start there.")
        return closing(LocalExecutor())
    if type(worker_count) is not int or worker_count < 1:
        raise InputError(f"--workers must be an integer of at least 1, not {worker_count!r}.")
    require_extra("ray", "ray")
    from .ray_executor import open_ray_executor

    return open_ray_executor(worker_count, ray_address)
