"""Moving to `conjugax.energy.factors.regression`."""

from conjugax.energy.factors.regression import DiagonalRegression

__all__ = ["DiagonalRegression"]
