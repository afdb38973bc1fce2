"""The front door: `fit`, what it returns, and the model file."""

from conjugax.fitting.cross_validation import cross_validate
from conjugax.fitting.fit import fit
from conjugax.fitting.fitted import Fitted, load
from conjugax.fitting.results import Section

__all__ = ["Fitted", "Section", "cross_validate", "fit", "load"]
