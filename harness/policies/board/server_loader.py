"""The spec and the policy for `--backend openai`."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from sdlm.errors import InputError, require_extra

from ...api.fields import format_flag
from ...api.options import flatten_config
from ...api.spec import LoadedPolicy, PolicySpec
from ...models.files import resolve_path_options
from .config import DEFAULT_CONCURRENCY, DEFAULT_RETRIES, DEFAULT_TIMEOUT_SECONDS, BoardConfig
from .credentials import validate_base_url
from .generation import Generation
from .policy import ChatPolicy

if TYPE_CHECKING:
    from .openai_backend import Server

CHUNK_REPLIES = 512  # independent of --concurrency, so that a run resumes under another value


class ServerModelSpec(NamedTuple):
    server: Server
    generation: Generation


def create_server_spec(config: BoardConfig) -> PolicySpec[ServerModelSpec]:
    """Return a provisional spec, without a request. Only the server can say which model it has under a name."""
    for name, value in (flatten_config(config.runtime) | {"adapter": config.adapter}).items():
        if value and name != "backend":
            raise InputError(f"{format_flag(name)} does not apply to the openai backend. Set it on the server.")
    options = config.server
    if not (options.base_url and config.model):
        raise InputError("--backend openai needs --base-url, such as http://localhost:8000/v1, and --model.")
    require_extra("openai", "openai")
    from .openai_backend import Server

    generation = Generation.from_config(config)
    server = Server(
        validate_base_url(options.base_url),
        config.model,
        options.model_version,
        options.concurrency or DEFAULT_CONCURRENCY,
        options.timeout or DEFAULT_TIMEOUT_SECONDS,
        DEFAULT_RETRIES if options.retries is None else options.retries,
    )
    identity = {"model": server.model, "model_version": server.model_version, "base_url": server.base_url}
    return PolicySpec(
        name=generation.format_name(server.model),
        options=resolve_path_options(flatten_config(config), "prompt"),
        settings=generation.settings | identity | {"backend": "openai"},
        task=generation.task,
        chunk_size=generation.compute_chunk_size(CHUNK_REPLIES),
        load_arguments=ServerModelSpec(server, generation),
        is_provisional=True,
        is_repeatable=bool(server.model_version),  # without it, nothing confirms that the weights are unchanged
    )


def load_server_policy(spec: PolicySpec[ServerModelSpec]) -> LoadedPolicy:
    from .openai_backend import OpenAiBackend

    server, generation = spec.load_arguments
    backend = OpenAiBackend(server, generation.max_tokens, generation.temperature)
    settings = spec.settings | {"served_model": backend.served_model}
    return LoadedPolicy(ChatPolicy(generation.prompt, backend), replace(spec, settings=settings, is_provisional=False))
