"""Exponential families: each is a statistic t and a log normaliser A, from which the rest follows."""

from conjugax.families._base import AbstractFamily
from conjugax.families._bernoulli import Bernoulli
from conjugax.families._beta import Beta
from conjugax.families._categorical import Categorical
from conjugax.families._diagonal_gaussian import DiagonalGaussian
from conjugax.families._dirichlet import Dirichlet
from conjugax.families._gamma import Gamma
from conjugax.families._gaussian import Gaussian
from conjugax.families._inverse_gamma import InverseGamma
from conjugax.families._mniw import MNIW
from conjugax.families._multinomial import Multinomial
from conjugax.families._niw import NIW
from conjugax.families._poisson import Poisson
from conjugax.families._von_mises import VonMises
from conjugax.families._wishart import Wishart

__all__ = [
    "MNIW",
    "NIW",
    "AbstractFamily",
    "Bernoulli",
    "Beta",
    "Categorical",
    "DiagonalGaussian",
    "Dirichlet",
    "Gamma",
    "Gaussian",
    "InverseGamma",
    "Multinomial",
    "Poisson",
    "VonMises",
    "Wishart",
]
