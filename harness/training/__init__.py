"""Trains policies on releases. No other package imports it. `__init__.pyi` lists the exports."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
