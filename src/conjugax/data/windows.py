"""Moving to `conjugax.data.minibatches`."""

from conjugax.data.minibatches import cut, minibatches, subsample

__all__ = ["cut", "minibatches", "subsample"]
