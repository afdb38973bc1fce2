"""Inference derived from a log-joint written in plain jax.numpy. See docs/reference/conjugacy.md.

The traced function becomes a graph of shared terms. Each term that holds a latent variable is expanded into a sum of
einsums over functions of single variables. Two copies of a variable that share an index are independent along it,
indices one apart make a chain, and any others are dense. The statistics then name the family, and the energy's
gradient gives its natural parameters.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
