"""Protocols, the upstream pin and the content hashes of the reference releases."""

from pathlib import Path

DIRECTORY = Path(__file__).parent
