"""What the variational autoencoders share: the networks, and the queries that draws of the latent answer."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Schema
from conjugax.energy.factors.recognition import Latents, PerFrame
from conjugax.inference.gradient.stochastic import Recipe, Scalar
from conjugax.models.autoencoders.decoder import LEAST_DEVIATION, LIKELIHOODS, AbstractLikelihood, Decoder
from conjugax.models.autoencoders.encoder import Encoder, FrameEncoder, FrameSummary
from conjugax.models.base import Frames, Kind, Values
from conjugax.models.neural_model import AbstractNeuralModel
from conjugax.models.parameters import Params
from conjugax.nets import MLP
from conjugax.nets.layers import Dense
from conjugax.nets.network import AbstractNetwork, AbstractWeights, Shape, Wrapped, as_network
from conjugax.runtime.compiling import jit
from conjugax.runtime.settings import MAX_LATENTS, check_choice, check_count

Observations = Literal["real", "binary", "count"]
DEFAULT_NETWORK = MLP((128, 128))

_IMPORTANCE_SAMPLES = 200
_WINDOW = 100
BATCH_FRAMES = 600
_BATCH_ROWS = 128
_LEARNING_RATE = 4e-3
_FULL_RATE_INPUTS = 48
# The summary of the frames is not trained, and its rate of zero keeps weight decay from shrinking it.
_RATES = {Wrapped: 0.25, AbstractLikelihood: 5.0, FrameSummary: 0.0}
_LINK_RATE = 0.25


def network_argument(name: str) -> Any:
    """A field that takes one of `conjugax.nets` or any Equinox module."""
    return eqx.field(default=DEFAULT_NETWORK, kw_only=True, converter=lambda given: as_network(name, given))


def relative_rates(weights: PyTree) -> PyTree:
    """Each weight's learning rate, as a multiple of the method's.

    Adam moves every weight about as far. So a layer with many inputs needs a lower rate, and so does a linear path
    whose output must be right to within a small noise. The network beside such a path has a small gain.
    """
    parts = Encoder, FrameEncoder, Decoder, *_RATES

    def inside(part: Any) -> Any:
        return jax.tree.map(rate, part, is_leaf=lambda each: each is not part and isinstance(each, parts))

    def rate(part: Any) -> Any:
        if isinstance(part, Encoder):
            unit = part.reader.unit[: len(part.link.bias)]
            return dataclasses.replace(inside(part), link=_LINK_RATE * unit)
        if isinstance(part, FrameEncoder | Decoder):
            rates = inside(part)
            linear = jax.tree.map(lambda own: own * part.unit, rates.linear)
            return dataclasses.replace(rates, linear=linear, gain=part.unit)
        if isinstance(part, tuple(_RATES)):
            return next(rate for kind, rate in _RATES.items() if isinstance(part, kind))
        return min(1.0, _FULL_RATE_INPUTS / math.prod(part.shape[:-1]))

    return inside(weights)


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

    @jit
    def _build_networks(self, frame: Shape, key: PRNGKeyArray) -> tuple[AbstractWeights, AbstractWeights]:
        reader_key, decoder_key = jax.random.split(key)
        size = self.latent_dim
        reader = self.encoder.build(reader_key, frame, (2 * size,), 0.0)
        return reader, self.decoder.build(decoder_key, (size,), frame, 0.0)

    def networks(self, schema: Schema, key: PRNGKeyArray) -> tuple[FrameEncoder, Decoder]:
        """Networks that start at zero, beside linear paths that are yet to be set."""
        size = self.latent_dim
        features = schema.features
        reading, decoding = self._build_networks(schema.image or (features,), key)

        def full(value: float, *shape: int) -> Array:
            return jax.device_put(np.full(shape, value, np.float32))

        reader = FrameEncoder(
            summary=FrameSummary(full(0, features), full(1), full(0, features, size)),
            linear=Dense(full(0, features, 2 * size), full(0, 2 * size)),
            network=reading,
            gain=full(1, 2 * size),
            log_precision=full(0, size),
            observations=self.observations,
        )
        linear = Dense(full(0, size, features), full(0, features))
        return reader, Decoder(
            linear, decoding, LIKELIHOODS[self.observations].blank(schema), full(1, features)
        )

    def upgraded(self, params: Params) -> tuple[Self, Params]:
        """The first release's networks had no gain, and its noise and its precisions had fixed limits."""
        if "decoder.gain" in params:
            return self, params
        reader = "encoder.reader" if "encoder.reader.linear.bias" in params else "encoder"
        added = {
            "decoder.gain": np.ones_like(params["decoder.linear.bias"]),
            f"{reader}.gain": np.ones(2 * self.latent_dim, np.float32),
            f"{reader}.log_precision": np.zeros(self.latent_dim, np.float32),
        }
        if self.observations == "real":
            added["decoder.likelihood.least_deviation"] = np.array(LEAST_DEVIATION, np.float32)
        return self, {**params, **added}

    def blank(self, schema: Schema) -> Values:
        return jax.eval_shape(lambda: self.build(schema, jax.random.key(0)))

    def recipe(self, data: Dataset) -> Recipe:
        if data.independent:
            return Recipe(3000, _BATCH_ROWS, 1, _LEARNING_RATE)
        window = min(_WINDOW, max(data.sequences.lengths))
        return Recipe(4000, math.ceil(BATCH_FRAMES / window), window, _LEARNING_RATE)

    def relative_rates(self, values: Values) -> PyTree:
        rates = relative_rates(dict(values))
        if isinstance(rates["encoder"], Encoder):  # whose code the decoder shares
            rates["decoder"] = dataclasses.replace(rates["decoder"], link=rates["encoder"].link)
        return rates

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

    def infer_closely(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Encoding:
        """`infer`, with any further work that tightens the bound."""
        return self.infer(values, batch, key, samples)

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
            encoding = self.infer_closely(values, batch, key, samples or self.default_samples)
            return encoding.average(lambda key: self.estimate_bound(encoding, key))
        encoding = self.infer_closely(values, batch, key, samples or _IMPORTANCE_SAMPLES)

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
