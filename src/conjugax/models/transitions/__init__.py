"""How states follow each other. Pass one as a model's `transition`."""

from conjugax.models.transitions.driven import InputDriven
from conjugax.models.transitions.markov import Plain, Sticky, StickyHDP

__all__ = ["InputDriven", "Plain", "Sticky", "StickyHDP"]
