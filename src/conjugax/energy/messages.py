"""Moving to `conjugax.energy.belief`."""

from conjugax.energy.belief import add, filled, only, weigh

__all__ = ["add", "filled", "only", "weigh"]
