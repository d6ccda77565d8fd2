from dataclasses import dataclass, field

from ...api.fields import Interval, declare_option, reuse_option
from ...api.options import Config, ModelPolicyConfig, RuntimeConfig, SamplingConfig, TaskConfig
from ..cell.config import CellConfig

DEFAULT_MAX_TOKENS = 4096
DEFAULT_CONCURRENCY, DEFAULT_TIMEOUT_SECONDS, DEFAULT_RETRIES = 16, 600.0, 8


@dataclass(frozen=True)
class ServerConfig(Config):
    base_url: str | None = declare_option(str, "For openai: the server, such as http://localhost:8000/v1.")
    model_version: str | None = declare_option(
        str, "For openai: your label for the weights behind --model. Only then is a finished run reused."
    )
    concurrency: int | None = declare_option(
        int, f"For openai: maximum requests in progress. Default: {DEFAULT_CONCURRENCY}.", range(1, 257)
    )
    timeout: float | None = declare_option(
        float, f"For openai: seconds to wait for a reply. Default: {DEFAULT_TIMEOUT_SECONDS:g}.", Interval(0.1, 86_400)
    )
    retries: int | None = declare_option(
        int, f"For openai: retries of a failed request. Default: {DEFAULT_RETRIES}.", range(101)
    )


@dataclass(frozen=True)
class BoardConfig(ModelPolicyConfig):
    adapter: str | None = reuse_option(CellConfig, "adapter")
    prompt: str | None = reuse_option(CellConfig, "prompt")
    max_tokens: int | None = declare_option(
        int, f"Maximum tokens in a reply, including reasoning. Default: {DEFAULT_MAX_TOKENS:,}.", range(1, 1_000_001)
    )
    temperature: float | None = declare_option(
        float, "The sampling temperature. Default: 0, which is greedy; for pairwise, 0.52.", Interval(0, 2)
    )
    empties: int | None = reuse_option(TaskConfig, "empties")
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    server: ServerConfig = field(default_factory=ServerConfig)
