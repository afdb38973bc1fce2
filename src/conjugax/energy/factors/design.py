"""Moving to `conjugax.energy.factors.quadratic`."""

from conjugax.energy.factors.quadratic import Design, delayed

__all__ = ["Design", "delayed"]
