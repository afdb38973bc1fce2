"""Moving to `conjugax.data.sequences`."""

from conjugax.data.sequences import Matrix, matrices, without_gaps

__all__ = ["Matrix", "matrices", "without_gaps"]
