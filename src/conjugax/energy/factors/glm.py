"""Moving to `conjugax.energy.factors.gates`."""

from conjugax.energy.factors.gates import GeneralizedLinear

__all__ = ["GeneralizedLinear"]
