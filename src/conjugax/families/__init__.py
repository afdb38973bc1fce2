"""Exponential families: each is a statistic t and a log normaliser A, from which the rest follows."""

from conjugax.families.base import AbstractFamily
from conjugax.families.bernoulli import Bernoulli
from conjugax.families.beta import Beta
from conjugax.families.categorical import Categorical
from conjugax.families.diagonal_gaussian import DiagonalGaussian
from conjugax.families.dirichlet import Dirichlet
from conjugax.families.gamma import Gamma
from conjugax.families.gaussian import Gaussian
from conjugax.families.inverse_gamma import InverseGamma
from conjugax.families.mniw import MNIW
from conjugax.families.multinomial import Multinomial
from conjugax.families.niw import NIW
from conjugax.families.poisson import Poisson
from conjugax.families.von_mises import VonMises
from conjugax.families.wishart import Wishart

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
