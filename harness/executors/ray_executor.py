"""The executor that runs chunks on Ray actors.

Only the calling process writes the run. A worker that dies therefore loses only its current chunk, which is dispatched
again, and no chunk can be saved twice.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray import ObjectRef
from ray.actor import ActorHandle
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from sdlm.console import print_notice
from sdlm.errors import InputError

from ..api.options import Options
from ..api.spec import PolicySpec
from .base import ChunkResults, Chunks, ExecutorError
from .ray_cluster import connect_to_ray, get_actor_options, notify_if_busy
from .ray_worker import Worker

MAX_FAILURES_PER_WORKER = 3  # without a completed chunk in between


class WorkerDiedError(Exception):
    """The worker has already been replaced when this is raised."""


@dataclass
class RayExecutor:
    """Actors outlive one policy, so that the adapters of a selection share each worker's engine."""

    worker_count: int
    actor_options: dict[str, Any] = field(default_factory=dict)
    actors: list[ActorHandle] = field(default_factory=list)
    pending_calls: dict[ObjectRef, int] = field(default_factory=dict)  # the worker index of each unread call
    current_spec: PolicySpec[Any] | None = None
    failure_count: int = 0

    def resolve_spec(self, options: Options) -> PolicySpec[Any]:
        self.ensure_actors(options)
        return self.broadcast_call(lambda actor: actor.resolve_spec.remote(options))

    def activate_policy(self, spec: PolicySpec[Any]) -> PolicySpec[Any]:
        self.ensure_actors(spec.options)
        self.current_spec = self.broadcast_call(lambda actor: actor.activate_policy.remote(spec))
        return self.current_spec

    def broadcast_call(self, call_actor: Callable[[ActorHandle], ObjectRef]) -> PolicySpec[Any]:
        """Call every actor and return the first reply, since others may still be waiting for resources."""
        self.pending_calls = {call_actor(actor): worker_index for worker_index, actor in enumerate(self.actors)}
        while True:
            call = self.wait_for_call()
            try:
                spec: PolicySpec[Any] = self.get_reply(call, self.pending_calls[call])
                return spec
            except WorkerDiedError:
                worker_index = self.pending_calls.pop(call)
                self.pending_calls[call_actor(self.actors[worker_index])] = worker_index

    def run_chunks(self, chunks: Chunks) -> ChunkResults:
        """Dispatch a chunk to each worker that replies, starting with its reply to `activate_policy`."""
        queue, idle_workers, running_chunks = deque(chunks), list[int](), dict[int, int]()
        while queue or running_chunks:
            worker_index = self.pending_calls.pop(call := self.wait_for_call())
            chunk_index = running_chunks.pop(worker_index, None)
            try:
                answers = self.get_reply(call, worker_index)
                idle_workers.append(worker_index)
            except WorkerDiedError:
                self.pending_calls[self.actors[worker_index].activate_policy.remote(self.current_spec)] = worker_index
                if chunk_index is not None:
                    queue.appendleft(chunk_index)
                chunk_index = None
            while queue and idle_workers:
                worker_index = idle_workers.pop()
                running_chunks[worker_index] = queue.popleft()
                inputs = copy_rows(chunks[running_chunks[worker_index]])
                self.pending_calls[self.actors[worker_index].run_chunk.remote(inputs)] = worker_index
            if chunk_index is not None:
                self.failure_count = 0
                yield chunk_index, answers

    def wait_for_call(self) -> ObjectRef:
        return ray.wait(list(self.pending_calls))[0][0]

    def get_reply(self, call: ObjectRef, worker_index: int) -> Any:
        """Return the result of `call`. An error meant for users is raised unwrapped, and a dead worker is replaced."""
        try:
            return ray.get(call)
        except RayTaskError as error:
            if isinstance(error.cause, InputError | OSError):
                raise error.cause from None
            raise
        except (RayActorError, OutOfMemoryError) as error:
            self.failure_count += 1
            if self.failure_count >= MAX_FAILURES_PER_WORKER * self.worker_count:
                raise ExecutorError(
                    f"{self.failure_count} worker failures without a completed chunk: {str(error).strip()}\n"
                    "Completed chunks are kept. If memory ran out, reduce --workers or --batch-tokens."
                ) from error
            print_notice(f"Worker {worker_index} died and is being replaced.")
            ray.kill(self.actors[worker_index])
            self.actors[worker_index] = self.create_actor()
            raise WorkerDiedError from error

    def ensure_actors(self, options: Options) -> None:
        """Replace the actors unless they have the resources that the policy `options` need."""
        if (actor_options := get_actor_options(options, self.worker_count)) != self.actor_options:
            if not self.actors:
                notify_if_busy(actor_options, self.worker_count)
            self.kill_actors()
            self.actor_options = actor_options
            self.actors = [self.create_actor() for _ in range(self.worker_count)]

    def create_actor(self) -> ActorHandle:
        return ray.remote(Worker).options(**self.actor_options).remote(Path.cwd())

    def kill_actors(self) -> None:
        while self.actors:
            ray.kill(self.actors.pop())


@contextmanager
def open_ray_executor(worker_count: int, address: str | None) -> Iterator[RayExecutor]:
    with connect_to_ray(address):
        executor = RayExecutor(worker_count)
        try:
            yield executor
        finally:
            executor.kill_actors()


def copy_rows(rows: pa.Table) -> pa.Table:
    """Return a copy of `rows`, since pickling a slice would serialize the whole table behind it."""
    return rows.take(np.arange(len(rows)))
