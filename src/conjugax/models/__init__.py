"""The models. Importing this package registers them all."""

from conjugax.models.emissions import Autoregressive, Gaussian, StudentT
from conjugax.models.hmm import ARHMM, HMM
from conjugax.models.transitions import Sticky, StickyHDP

__all__ = ["ARHMM", "HMM", "Autoregressive", "Gaussian", "Sticky", "StickyHDP", "StudentT"]
