"""Moving to `conjugax.energy.factors.lagged_dynamics`."""

from conjugax.energy.factors.lagged_dynamics import BandedChain, BandedStatistics

__all__ = ["BandedChain", "BandedStatistics"]
