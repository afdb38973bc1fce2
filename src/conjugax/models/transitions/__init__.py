"""How states follow each other. Pass one as a model's `transition`."""

from conjugax.models.transitions.markov import Plain, Sticky, StickyHDP

__all__ = ["Plain", "Sticky", "StickyHDP"]
