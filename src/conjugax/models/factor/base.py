"""What factor analysis, probabilistic PCA and CCA share."""

import abc
from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Schema
from conjugax.energy.energy import Inferred
from conjugax.errors import ModelError
from conjugax.models.base import Frames, Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.factor.start import Start, oriented, sparsest_rotation
from conjugax.models.init.guesses import numpy_rng
from conjugax.models.parameters import Parameter, Params
from conjugax.runtime.settings import MAX_LATENTS, check_count


class AbstractFactorModel(AbstractEnergyModel):
    """Independent rows y = loadings x + mean + noise, with x standard normal. `posterior` gives x's moments."""

    latent_dim: eqx.AbstractVar[int]
    sparse: eqx.AbstractVar[bool]

    def __check_init__(self) -> None:
        check_count("latent_dim", self.latent_dim, most=MAX_LATENTS)
        if not isinstance(self.sparse, bool | np.bool_):
            raise ModelError(f"sparse must be True or False, not {self.sparse!r}.")

    @abc.abstractmethod
    def maximum_likelihood(self, data: Dataset, rng: np.random.Generator) -> Start:
        """A solution from the data's covariance, since EM would take thousands of iterations to reach it."""

    @abc.abstractmethod
    def values(self, weights: np.ndarray, noise: np.ndarray) -> Values:
        """From the standardised loadings and mean, side by side, and the noise's variance or covariance."""

    @abc.abstractmethod
    def weights(self, values: Values) -> Float[Array, "features M+1"]:
        """The loadings and the mean, side by side."""

    @abc.abstractmethod
    def noise(self, values: Values, white: Float[Array, " features"]) -> Float[Array, " features"]:
        """A frame's noise, from standard normal cells."""

    @property
    def needs(self) -> Needs:
        return Needs(standardize=True, independent=True)

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        start = self.maximum_likelihood(data, numpy_rng(key))
        mean, loadings, noise = self.sparsest(start, data.total_weight) if self.sparse else start
        return self.values(np.column_stack([oriented(loadings), mean]), noise)

    def sparsest(self, start: Start, frames: float) -> Start:
        """A start that fits as well and has more loadings near zero."""
        return start._replace(loadings=sparsest_rotation(start.loadings, frames))

    def parameters(self) -> Mapping[str, Parameter]:
        return {"loadings": Parameter(("features", "latent")), "mean": Parameter(("features",), default=0.0)}

    def sizes(self) -> Mapping[str, int]:
        return {"latent": self.latent_dim}

    def to_params(self, values: Values, schema: Schema) -> Params:
        weights, scaling = np.asarray(self.weights(values)), schema.scaling
        return {"loadings": scaling.scale[:, None] * weights[:, :-1], "mean": scaling.undo(weights[:, -1])}

    def standardised_weights(self, params: Params, schema: Schema) -> np.ndarray:
        scaling = schema.scaling
        return np.column_stack([params["loadings"] / scaling.scale[:, None], scaling.apply(params["mean"])])

    def predict(self, inferred: Inferred) -> Frames:
        return jnp.broadcast_to(self.weights(inferred.values)[:, -1], inferred.batch.values.shape)

    def reconstruct(self, inferred: Inferred) -> Frames:
        weights = self.weights(inferred.values)
        return inferred.statistics["latent"][0] @ weights[:, :-1].T + weights[:, -1]

    def begin(self, values: Values, key: PRNGKeyArray) -> None:
        return None

    def step(
        self, values: Values, carry: None, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[None, Array, None]:
        weights = self.weights(values)
        latent, white = jnp.split(
            jax.random.normal(key, (self.latent_dim + len(weights),)), [self.latent_dim]
        )
        return None, weights @ jnp.append(latent, 1) + self.noise(values, white), None
