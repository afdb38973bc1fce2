"""Inference derived from a log-joint written in plain jax.numpy. See docs/reference/conjugacy.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
