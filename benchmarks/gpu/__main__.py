"""Check and time the model harness on this machine's GPU, with random weights in the real models' shapes.

It downloads nothing. SECTIONS are any of host, cell, selector and training; the default is all. vLLM is included if it
is installed. The exit status is 1 if a backend disagrees with its reference implementation.
"""

import json
import tempfile
import time
from pathlib import Path

import click
import torch

from benchmarks.gpu import cell, host, selector, training
from benchmarks.gpu.setup import Setup

SECTIONS = {
    "host": host.run_benchmark,
    "cell": cell.run_benchmark,
    "selector": selector.run_benchmark,
    "training": training.run_benchmark,
}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--tiny", "is_tiny", is_flag=True, help="Use models and inputs that are small enough for a CPU.")
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="A release. Default: a small built-in one.")
@click.option("--vllm/--no-vllm", "uses_vllm", default=None, help="Default: if it is installed and there is a GPU.")
@click.option("--engine-options", type=json.loads, default="{}", help="A JSON object of vLLM's engine arguments.")
def main(
    sections: tuple[str, ...], is_tiny: bool, data: Path | None, uses_vllm: bool | None, engine_options: dict
) -> None:
    if not (is_tiny or torch.cuda.is_available() or sections == ("host",)):
        raise click.UsageError("There is no CUDA GPU. Pass --tiny, or run only the host section.")
    with tempfile.TemporaryDirectory() as directory:
        setup = Setup.from_options(Path(directory), is_tiny, data, uses_vllm, engine_options)
        print(f"{setup.device_name}, {setup.dtype}, torch {torch.__version__}")
        print(f"Matrix products: {setup.matmul_rate / 1e12:.3g} TFLOP/s")
        for name in sections or SECTIONS:
            start_time = time.perf_counter()
            print(f"\n# {name}", flush=True)
            SECTIONS[name](setup)
            print(f"The {name} section took {time.perf_counter() - start_time:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
