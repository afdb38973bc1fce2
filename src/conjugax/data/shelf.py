"""Moving to `conjugax.data.batching`."""

from conjugax.data.batching import SpilledList as Shelf
from conjugax.data.batching import size_of

__all__ = ["Shelf", "size_of"]
