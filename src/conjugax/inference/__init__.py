"""Methods of inference: those that follow from an energy, and those that train networks on minibatches."""

from conjugax.inference.backprop import Backprop
from conjugax.inference.em import EM
from conjugax.inference.gibbs import Gibbs
from conjugax.inference.leave_one_out import LeaveOneOut
from conjugax.inference.mean_field import MeanField
from conjugax.inference.natural_gradient import NaturalGradient
from conjugax.inference.nvil import NVIL
from conjugax.inference.straight_through import StraightThrough
from conjugax.inference.svi import SVI
from conjugax.inference.vimco import VIMCO
from conjugax.inference.wake_sleep import WakeSleep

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
