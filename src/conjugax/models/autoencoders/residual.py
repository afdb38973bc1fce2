"""An autoencoder whose networks add to a linear model, with which it starts and below which it does not end."""

import abc
import functools
import math

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.inference.gradient.stochastic import AbstractStochastic
from conjugax.inference.method import Method
from conjugax.models.autoencoders.base import AbstractAutoencoder
from conjugax.models.autoencoders.floor import FlooredTrainer
from conjugax.models.autoencoders.linear_start import Sample, factor_solution, sample_of
from conjugax.models.base import Values
from conjugax.models.init.guesses import numpy_rng, stack_frames
from conjugax.models.parameters import Params


class AbstractResidual(AbstractAutoencoder):
    @abc.abstractmethod
    def linear_start(self, sample: Sample, key: PRNGKeyArray) -> Values:
        """The fitted linear model, as values whose networks give zero."""

    def curved_start(self, sample: Sample, key: PRNGKeyArray) -> Values | None:
        """Values whose networks already follow some shape in the frames that a linear model cannot, if there is one."""
        return None

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        sample = sample_of(data, self.observations, self.latent_dim, numpy_rng(key))
        return self.curved_start(sample, key) or self.linear_start(sample, key)

    def trainer(
        self,
        method: Method,
        data: Dataset,
        held_out: Dataset | None,
        key: PRNGKeyArray,
        init: Values | None,
        fixed: Params,
    ) -> FlooredTrainer:
        assert isinstance(method, AbstractStochastic)
        held = self.held_weights(data.schema, fixed) if fixed else None
        linear = functools.partial(self._linear_rival, data, fixed, key) if init is None else None
        return FlooredTrainer(method, self, data, held_out, key, held, linear)

    def _linear_rival(
        self, data: Dataset, fixed: Params, key: PRNGKeyArray, start: Values, scored: Dataset, total: float
    ) -> Values | None:
        """The linear model, unless it is the start or it cannot reach this total. It may take long to fit."""
        rng = numpy_rng(key)
        if start["decoder"].is_linear():
            return None
        if self.observations == "real" and total > scored.agreed(_ceiling(scored, self.latent_dim, rng)):
            return None
        values = self.linear_start(sample_of(data, self.observations, self.latent_dim, rng), key)
        leaves, structure = jax.tree.flatten(self.start_with(values, fixed, data, False) if fixed else values)
        return jax.tree.unflatten(structure, data.agreed(leaves))


def _ceiling(data: Dataset, size: int, rng: np.random.Generator) -> float:
    """The log likelihood of a linear readout that was fitted to these very frames, and was told their latents."""
    if size >= data.schema.features or data.own is not None or "weights" in data.covariates:
        return math.inf
    observed = ~np.isnan(stack_frames(data))
    return float(-np.sum(observed * (np.log(factor_solution(data, size, rng).noise) + LOG_TWO_PI + 1)) / 2)
