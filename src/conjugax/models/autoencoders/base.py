"""What the variational autoencoders share: the networks, and the queries that draws of the latent answer."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Schema
from conjugax.energy.factors.recognition import Latents, PerFrame
from conjugax.inference.gradient.stochastic import Recipe, Scalar
from conjugax.models.autoencoders.decoder import LIKELIHOODS, AbstractLikelihood, Decoder
from conjugax.models.autoencoders.encoder import FrameEncoder, FrameSummary
from conjugax.models.base import Frames, Kind, Values
from conjugax.models.neural_model import AbstractNeuralModel
from conjugax.nets import MLP
from conjugax.nets.layers import Dense
from conjugax.nets.network import AbstractNetwork, Wrapped, as_network
from conjugax.runtime.settings import MAX_LATENTS, check_choice, check_count

Observations = Literal["real", "binary", "count"]
DEFAULT_NETWORK = MLP((128, 128))

_FIRST_GAIN = 0.01
_IMPORTANCE_SAMPLES = 200
_WINDOW = 100
BATCH_FRAMES = 600
_BATCH_ROWS = 128
_LEARNING_RATE = 4e-3
_FULL_RATE_INPUTS = 48
_RATES = {Wrapped: 0.25, AbstractLikelihood: 5.0}


def network_argument(name: str) -> Any:
    """A field that takes one of `conjugax.nets` or any Equinox module."""
    return eqx.field(default=DEFAULT_NETWORK, kw_only=True, converter=lambda given: as_network(name, given))


class Encoding(NamedTuple):
    """What the queries are answered from. `posterior` is the model's own form of q."""

    values: Values
    batch: Batch
    posterior: PyTree
    bound: Scalar
    key: PRNGKeyArray
    samples: int

    def average(self, draw: Callable[[PRNGKeyArray], Array]) -> Array:
        """The mean of `samples` draws, in the memory of one."""
        keys = jax.random.split(self.key, self.samples)
        zero = jnp.zeros_like(jax.eval_shape(draw, self.key), float)
        return jax.lax.scan(lambda total, key: (total + draw(key), None), zero, keys)[0] / self.samples


class AbstractAutoencoder(AbstractNeuralModel[Encoding]):
    """Frames come from a continuous latent through `decoder`, and `encoder` reads them. Both are among the values."""

    latent_dim: eqx.AbstractVar[int]
    encoder: eqx.AbstractVar[AbstractNetwork]
    decoder: eqx.AbstractVar[AbstractNetwork]
    observations: eqx.AbstractVar[Observations]
    default_samples: ClassVar[int] = 32

    def __check_init__(self) -> None:
        check_count("latent_dim", self.latent_dim, most=MAX_LATENTS)
        check_choice("observations", self.observations, LIKELIHOODS)

    @property
    def needs(self) -> Needs:
        return Needs(LIKELIHOODS[self.observations].support, standardize=True, compact=True, images=True)

    @abc.abstractmethod
    def build(self, schema: Schema, key: PRNGKeyArray) -> Values:
        """Random values of the right shapes."""

    def networks(self, schema: Schema, key: PRNGKeyArray) -> tuple[FrameEncoder, Decoder]:
        """Networks that start near zero, beside linear paths that are yet to be set."""
        size = self.latent_dim
        features = schema.features
        reader_key, decoder_key = jax.random.split(key)
        frame = schema.image or (features,)

        def zeros(*shape: int) -> Array:
            return jnp.zeros(shape, jnp.float32)

        reader = FrameEncoder(
            FrameSummary(zeros(features), 1 + zeros(), zeros(features, size)),
            Dense(zeros(features, 2 * size), zeros(2 * size)),
            self.encoder.build(reader_key, frame, (2 * size,), _FIRST_GAIN),
            self.observations,
        )
        network = self.decoder.build(decoder_key, (size,), frame, _FIRST_GAIN)
        likelihood = LIKELIHOODS[self.observations].blank(schema)
        return reader, Decoder(Dense(zeros(size, features), zeros(features)), network, likelihood)

    def blank(self, schema: Schema) -> Values:
        return jax.eval_shape(lambda: self.build(schema, jax.random.key(0)))

    def recipe(self, data: Dataset) -> Recipe:
        if data.independent:
            return Recipe(3000, _BATCH_ROWS, 1, _LEARNING_RATE)
        window = min(_WINDOW, max(data.sequences.lengths))
        return Recipe(4000, math.ceil(BATCH_FRAMES / window), window, _LEARNING_RATE)

    def relative_rates(self, values: Values) -> PyTree:
        """Adam moves every weight about as far, so a layer with many inputs needs a lower rate."""

        def rate(part: Any) -> float:
            own = (rate for kind, rate in _RATES.items() if isinstance(part, kind))
            return next(own, None) or min(1.0, _FULL_RATE_INPUTS / math.prod(part.shape[:-1]))

        return jax.tree.map(rate, dict(values), is_leaf=lambda part: isinstance(part, tuple(_RATES)))

    # The posterior q of the latent

    @abc.abstractmethod
    def draw(self, encoding: Encoding, key: PRNGKeyArray) -> Latents:
        """A draw from q."""

    @abc.abstractmethod
    def draw_with_log_ratio(self, encoding: Encoding, key: PRNGKeyArray) -> tuple[Latents, PerFrame]:
        """A draw from q, and terms that sum to log p(x) − log q(x) over a sequence, or give it for each row."""

    def draw_predicted(self, encoding: Encoding, key: PRNGKeyArray) -> Latents:
        """A draw of each frame's latent given only the frames before it."""
        self._lacks("predict")

    def draw_in_gaps(self, encoding: Encoding, key: PRNGKeyArray) -> Latents:
        """A draw to fill gaps from."""
        return self.draw(encoding, key)

    def estimate_bound(self, encoding: Encoding, key: PRNGKeyArray) -> Scalar:
        """One unbiased estimate of the bound."""
        return encoding.batch.total(self._log_weights(encoding, key))

    # Queries

    def objective(self, values: Values, batch: Batch, key: PRNGKeyArray) -> Scalar:
        return self.estimate_bound(self.infer(values, batch, key, 1), key)

    @property
    def estimators(self) -> dict[str, Kind]:
        return {"bound": "bound", "importance": "estimate"}

    def log_likelihood(
        self, values: Values, batch: Batch, key: PRNGKeyArray, estimator: str, samples: int | None
    ) -> Scalar:
        if estimator == "bound":
            encoding = self.infer(values, batch, key, samples or self.default_samples)
            return encoding.average(lambda key: self.estimate_bound(encoding, key))
        encoding = self.infer(values, batch, key, samples or _IMPORTANCE_SAMPLES)

        def add(total: Array, key: PRNGKeyArray) -> tuple[Array, None]:
            terms = jnp.where(batch.mask, self._log_weights(encoding, key), 0).astype(float)
            return jnp.logaddexp(total, terms if self.needs.independent else terms.sum(1)), None

        nothing = jnp.full(batch.shape if self.needs.independent else batch.shape[:1], -jnp.inf, float)
        total, _ = jax.lax.scan(add, nothing, jax.random.split(key, encoding.samples))
        return batch.total(total - math.log(encoding.samples))

    def reconstruct(self, inferred: Encoding) -> Frames:
        return self._decoded(inferred, self.draw)

    def predict(self, inferred: Encoding) -> Frames:
        return self._decoded(inferred, self.draw_predicted)

    def impute(self, inferred: Encoding) -> Frames:
        return self._decoded(inferred, self.draw_in_gaps)

    def _decoded(self, encoding: Encoding, draw: Callable[[Encoding, PRNGKeyArray], Latents]) -> Frames:
        return encoding.average(lambda key: encoding.values["decoder"].mean(draw(encoding, key)))

    def _log_weights(self, encoding: Encoding, key: PRNGKeyArray) -> PerFrame:
        x, log_ratio = self.draw_with_log_ratio(encoding, key)
        return encoding.values["decoder"].log_prob(x, encoding.batch) + log_ratio
