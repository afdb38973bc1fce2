"""Graphical models on JAX that find the states, segments and dynamics in sequences.

The public names are listed in `__init__.pyi` and load on first use, so that the command line starts quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
