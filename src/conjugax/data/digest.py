"""Moving to `conjugax.data.dataset`."""

from conjugax.data.dataset import digest_of

__all__ = ["digest_of"]
