"""Methods of inference, each written once over blocks and factors."""

from conjugax.inference.em import EM
from conjugax.inference.gibbs import Gibbs
from conjugax.inference.mean_field import MeanField
from conjugax.inference.svi import SVI

__all__ = ["EM", "SVI", "Gibbs", "MeanField"]
