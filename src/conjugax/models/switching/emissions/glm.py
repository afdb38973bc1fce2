"""Emissions of bits, categories and counts whose natural parameters are linear in the inputs."""

import abc
from collections.abc import Callable, Mapping
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.schema import Schema, Support
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.parameters import Optimized
from conjugax.energy.terms import AbstractEvidence
from conjugax.inference.loop import Values
from conjugax.models.base import Frames
from conjugax.models.parameters import LogitWeights, Parameter, Params
from conjugax.models.priors import Blocks, Counts, as_counts, check_counts, counts_array
from conjugax.models.switching.components import AbstractEmission, Probabilities, affine
from conjugax.models.switching.emissions.discrete import Categorical, Poisson
from conjugax.registry import register

_LARGEST_LOG_RATE = 60.0  # a line search may try weights whose rates would overflow


@final
class GeneralizedLinear(AbstractEvidence):
    """Independent cells, each with natural parameters W[state, d] (u, 1). The blocks are the states and W.

    Args:
        log_prob: of cells (..., 1, D), given their natural parameters (..., K, D) or (..., K, D, C).
    """

    log_prob: Callable[[Array, Array], Array]
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        assert batch.inputs is not None
        natural = affine(beliefs[self.blocks[1]].statistics, batch.inputs)
        cells = self.log_prob(batch.values[:, :, None].astype(natural.dtype), natural)
        return jnp.where(batch.observed[:, :, None], cells, 0).sum(-1).astype(batch.dtype)


class AbstractGLM(AbstractEmission):
    """Independent cells with natural parameters input_weights[state] u + biases[state]."""

    precision: eqx.AbstractVar[Counts]
    inputs: ClassVar = "required"
    _weights: ClassVar[LogitWeights] = LogitWeights("input_weights", "biases", ("states", "features"))

    def __check_init__(self) -> None:
        check_counts("precision", self.precision)

    @staticmethod
    @abc.abstractmethod
    def _log_prob(cells: Array, natural: Array) -> Array: ...

    @property
    def factor(self) -> AbstractEvidence:
        return GeneralizedLinear(type(self)._log_prob)

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        sizes = {"states": num_states, **schema.sizes}
        shape = *(sizes[axis] for axis in self._weights.outputs), schema.inputs + 1
        precision = counts_array("precision", self.precision, shape[-1])
        return {"emission": Optimized(np.zeros(shape), jnp.asarray(np.broadcast_to(precision, shape)))}

    def parameters(self) -> Mapping[str, Parameter]:
        return self._weights.parameters()

    def to_params(self, values: Values, schema: Schema) -> Params:
        return self._weights.to_params(values["emission"], schema.input_scaling)

    def from_params(self, params: Params, schema: Schema) -> Values:
        return {"emission": self._weights.from_params(params, schema.input_scaling)}


@final
@register("logistic-emission")
class LogisticRegression(AbstractGLM):
    """Bits, whose log odds are linear in the inputs. Params: `input_weights` (K, D, U) and `biases` (K, D).

    Args:
        precision: that of the Gaussian prior on each weight and bias, for standardised inputs: a number, or
            (U + 1,) with the bias last.
    """

    precision: Counts = eqx.field(default=0.1, converter=as_counts)
    support: ClassVar[Support] = "binary"

    @staticmethod
    def _log_prob(cells: Array, natural: Array) -> Array:
        return cells * natural - jax.nn.softplus(natural)

    def moments(self, values: Values, regressors: Array) -> tuple[Array, Array]:
        mean = jax.nn.sigmoid(values["emission"] @ regressors)
        return mean, mean * (1 - mean)

    def sample(self, values: Values, state: Array, regressors: Array, key: PRNGKeyArray) -> Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(values["emission"][state] @ regressors))


@final
@register("poisson-regression-emission")
class PoissonRegression(AbstractGLM):
    """Counts, whose log rates are linear in the inputs. Params: `input_weights` (K, D, U) and `biases` (K, D).

    Args:
        precision: that of the Gaussian prior on each weight and bias, for standardised inputs: a number, or
            (U + 1,) with the bias last.
    """

    precision: Counts = eqx.field(default=0.1, converter=as_counts)
    support: ClassVar[Support] = "count"

    @staticmethod
    def _log_prob(cells: Array, natural: Array) -> Array:
        natural = jnp.minimum(natural, _LARGEST_LOG_RATE)
        return cells * natural - jnp.exp(natural) - gammaln(cells + 1)

    def moments(self, values: Values, regressors: Array) -> tuple[Array, Array]:
        rates = jnp.exp(values["emission"] @ regressors)
        return rates, rates

    def sample(self, values: Values, state: Array, regressors: Array, key: PRNGKeyArray) -> Array:
        return jax.random.poisson(key, jnp.exp(values["emission"][state] @ regressors))

    def embed(self, frames: np.ndarray, schema: Schema) -> np.ndarray:
        return Poisson().embed(frames, schema)


@final
@register("categorical-regression-emission")
class CategoricalRegression(AbstractGLM):
    """Categories, from 0, whose logits are linear. Params: `input_weights` (K, D, C, U) and `biases` (K, D, C).

    `predict` and `impute` give the most probable category, since categories have no mean.

    Args:
        num_categories: C; by default one more than the largest in the training data.
        precision: that of the Gaussian prior on each weight and bias, for standardised inputs: a number, or
            (U + 1,) with the bias last.
    """

    num_categories: int | None = None
    precision: Counts = eqx.field(default=0.1, converter=as_counts)
    support: ClassVar[Support] = "category"
    _weights: ClassVar[LogitWeights] = LogitWeights(
        "input_weights", "biases", ("states", "features", "categories")
    )

    def __check_init__(self) -> None:
        Categorical(self.num_categories)

    @staticmethod
    def _log_prob(cells: Array, natural: Array) -> Array:
        return jnp.sum(jax.nn.one_hot(cells.astype(int), natural.shape[-1]) * jax.nn.log_softmax(natural), -1)

    def sizes(self) -> Mapping[str, int]:
        return Categorical(self.num_categories).sizes()

    def moments(self, values: Values, regressors: Array) -> tuple[Array, Array]:
        probabilities = jax.nn.softmax(values["emission"] @ regressors)
        return Categorical().moments({"emission": probabilities}, regressors)

    def expected(self, values: Values, batch: Batch, probabilities: Probabilities) -> Frames:
        assert batch.inputs is not None
        chances = jax.nn.softmax(affine(values["emission"], batch.inputs))
        return jnp.einsum("btk,btkdc->btdc", probabilities, chances).argmax(-1)

    def sample(self, values: Values, state: Array, regressors: Array, key: PRNGKeyArray) -> Array:
        return jax.random.categorical(key, values["emission"][state] @ regressors)

    def embed(self, frames: np.ndarray, schema: Schema) -> np.ndarray:
        return Categorical().embed(frames, schema)
