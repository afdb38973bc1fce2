"""What a frame looks like in each state. Pass one as a model's `emission`."""

from conjugax.models.switching.emissions.autoregressive import Autoregressive
from conjugax.models.switching.emissions.discrete import Bernoulli, Categorical, Multinomial, Poisson
from conjugax.models.switching.emissions.glm import (
    CategoricalRegression,
    LogisticRegression,
    PoissonRegression,
)
from conjugax.models.switching.emissions.linear import Gaussian, LinearRegression, StudentT

__all__ = [
    "Autoregressive",
    "Bernoulli",
    "Categorical",
    "CategoricalRegression",
    "Gaussian",
    "LinearRegression",
    "LogisticRegression",
    "Multinomial",
    "Poisson",
    "PoissonRegression",
    "StudentT",
]
