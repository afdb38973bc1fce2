"""Methods of inference: those that follow from an energy, and those that train networks on minibatches."""

from conjugax.inference.conjugate.em import EM
from conjugax.inference.conjugate.gibbs import Gibbs
from conjugax.inference.conjugate.mean_field import MeanField
from conjugax.inference.conjugate.svi import SVI
from conjugax.inference.gradient.nvil import NVIL
from conjugax.inference.gradient.score_function import VIMCO, LeaveOneOut, StraightThrough, WakeSleep
from conjugax.inference.gradient.stochastic import Backprop
from conjugax.inference.svae.natural_gradient import NaturalGradient

__all__ = [
    "EM",
    "NVIL",
    "SVI",
    "VIMCO",
    "Backprop",
    "Gibbs",
    "LeaveOneOut",
    "MeanField",
    "NaturalGradient",
    "StraightThrough",
    "WakeSleep",
]
