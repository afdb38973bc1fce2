"""Moving to `conjugax.data.schema`."""

from conjugax.data.schema import Needs

__all__ = ["Needs"]
