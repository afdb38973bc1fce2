"""Directed and undirected graphical models: independence, discrete networks and Gaussian ones.

See docs/reference/graphs.md.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
