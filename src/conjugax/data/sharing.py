"""Moving to `conjugax.data.sequences`."""

from conjugax.data.sequences import Fragments

__all__ = ["Fragments"]
