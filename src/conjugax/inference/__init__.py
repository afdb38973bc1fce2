"""Methods of inference: those that follow from an energy, and those that train networks on minibatches."""

from conjugax.inference.backprop import Backprop
from conjugax.inference.em import EM
from conjugax.inference.gibbs import Gibbs
from conjugax.inference.mean_field import MeanField
from conjugax.inference.svi import SVI

__all__ = ["EM", "SVI", "Backprop", "Gibbs", "MeanField"]
