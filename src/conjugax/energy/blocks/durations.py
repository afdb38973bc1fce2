"""Moving to `conjugax.energy.blocks.semi_markov`."""

from conjugax.energy.blocks.semi_markov import DurationLaw, Durations, duration_law, log_probability

__all__ = ["DurationLaw", "Durations", "duration_law", "log_probability"]
