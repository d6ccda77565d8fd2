"""The backend, device, dtype and batch size with which a model runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sdlm.errors import InputError, require_extra

from ..api.fields import format_flag
from ..api.options import RuntimeConfig
from ..api.task import Settings

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray
    from torch import Tensor


@dataclass(frozen=True)
class Runtime:
    """A `RuntimeConfig` with its defaults resolved. The field names are stored keys."""

    backend: str
    dtype: str
    device: str
    batch_tokens: int
    engine_options: dict[str, Any]
    trust_remote_code: bool

    @staticmethod
    def from_config(config: RuntimeConfig) -> Runtime:
        if config.backend == "openai":
            raise InputError("--backend openai applies only to --policy board. Use transformers or vllm.")
        if config.backend == "vllm":
            require_extra("vllm", "vllm")
        require_extra("models", "torch", "transformers")
        import torch

        device = find_device(config.device)
        prefers_vllm = device == "cuda" and find_spec("vllm") and not config.device
        backend = config.backend or ("vllm" if prefers_vllm else "transformers")
        for name in ("device",) if backend == "vllm" else ("tensor_parallel", "engine_options"):
            if getattr(config, name):
                raise InputError(
                    f"{format_flag(name)} does not apply to the {backend} backend. Omit it, or set --backend."
                )
        is_cuda = device.startswith("cuda")
        parallel_options = {"tensor_parallel_size": config.tensor_parallel} if config.tensor_parallel else {}
        return Runtime(
            backend,
            config.dtype or ("bfloat16" if is_cuda and torch.cuda.is_bf16_supported(False) else "float32"),
            device,
            config.batch_tokens or (131072 if is_cuda else 16384),
            parallel_options | (config.engine_options or {}),
            bool(config.trust_remote_code),
        )

    @property
    def is_cuda(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def settings(self) -> Settings:
        """The fields that can change an answer. Rounding depends on the device type and on the batch size."""
        values = vars(self) | {"device": self.device.partition(":")[0]}
        return {name: value for name, value in values.items() if name != "trust_remote_code"}


def upload_array(array: NDArray[Any] | Tensor, device: torch.device) -> Tensor:
    """Return the host `array` on `device`, without waiting for the work that is queued there."""
    import torch

    tensor = torch.as_tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def release_gpu_memory() -> None:
    """Free every unreferenced tensor, also in a reference cycle such as a compiled layer, and torch's cached blocks."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


@contextmanager
def translate_memory_errors(remedy: str) -> Iterator[None]:
    """Raise InputError with `remedy` if torch runs out of memory. For a CPU and for MPS it has no exception type."""
    try:
        yield
    except RuntimeError as error:
        if not any(text in str(error) for text in ("out of memory", "can't allocate memory")):
            raise
        raise InputError(f"The device ran out of memory. {remedy}") from error


def find_device(requested: str | None) -> str:
    """Return `requested` if its device type is available, or the fastest available device if it is None."""
    import torch

    default = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if requested and requested.partition(":")[0] not in ("cpu", default):
        raise InputError(f"There is no device {requested!r} on this machine. Omit --device to use {default}.")
    return requested or default
