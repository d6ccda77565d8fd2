"""Entry point of the `sdlm` process."""

import gc

from .interrupts import install_interrupt_handler


def main() -> None:
    install_interrupt_handler()
    gc.set_threshold(100_000)  # imports create many long-lived objects, and scanning them slows a short command
    from . import cli

    cli.main()


if __name__ == "__main__":
    main()
