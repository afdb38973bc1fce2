"""Moving to `conjugax.energy.factors.base`."""

from conjugax.energy.factors.base import flatten, map_chunks, sum_chunks

__all__ = ["flatten", "map_chunks", "sum_chunks"]
