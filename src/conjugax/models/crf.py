"""The chain conditional random field."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from conjugax.chains import DiscreteChain
from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Schema
from conjugax.errors import DataError, ModelError
from conjugax.inference.gradient.stochastic import Recipe, Scalar
from conjugax.models.base import Kind, Values
from conjugax.models.neural_model import AbstractNeuralModel
from conjugax.models.parameters import Parameter, Params
from conjugax.nets import MLP
from conjugax.nets.network import AbstractNetwork, Shape, as_network
from conjugax.registry import register
from conjugax.runtime.compiling import jit
from conjugax.runtime.settings import MAX_STATES, check_count

_WINDOW = 128
_MARGIN = 16  # frames on each side of a window, over which the chain forgets that it was cut
_BATCH_FRAMES = 512
_EPOCHS = 40
_DROPOUT = 0.15
_WIDE = 64  # with fewer columns, each may be indispensable, and none is dropped
_CHAIN_RATE = 0.05  # the chain's few weights must travel several nats, where a network's move by tenths
_END_PRECISION = 0.25  # for each full window; short sequences, which show their ends often, pay far less
_DECAY = 7.0
_MOST_DECAY = 0.5


class Labelling(NamedTuple):
    """A chain for each sequence of a batch, held to any labels that are known."""

    values: Values
    chains: DiscreteChain
    bound: Scalar


@final
@register("crf")
class CRF(AbstractNeuralModel[Labelling]):
    """A conditional random field (Lafferty, McCallum and Pereira 2001): learns to label frames y from examples.

    Give the known labels z to `fit` as `labels`.

        p(z | y) ∝ exp(initial[z[0]] + Σ transition[z[t], z[t + 1]] + final[z[−1]] + Σ network(y[t])[z[t]])

    `states` is the most probable path, and `log_likelihood` is log p(the labels given | y).

    Args:
        num_states: the labels are 0 to `num_states` − 1.
        network: gives a frame's potentials: one of `conjugax.nets`, or any Equinox module. By default linear.
        neighbors: frames on each side that the network also sees, along a new last axis.
        chain: False leaves out every term but the network's, so that each frame is labelled on its own.
        standardize: whether the network sees each column with the training mean taken off, and unit variance.
        dropout: the share of cells hidden from the network in each update. By default 0.15 if it is not linear and
            there are at least 64 columns, and otherwise none.
    """

    num_states: int
    network: AbstractNetwork
    neighbors: int
    chain: bool
    standardize: bool
    dropout: float | None

    def __init__(
        self,
        num_states: int,
        network: Any = None,
        *,
        neighbors: int = 0,
        chain: bool = True,
        standardize: bool = True,
        dropout: float | None = None,
    ) -> None:
        check_count("num_states", num_states, least=2, most=MAX_STATES)
        check_count("neighbors", neighbors, least=0, most=_WINDOW)
        if dropout is not None and not (isinstance(dropout, numbers.Real) and 0 <= dropout < 1):
            raise ModelError(f"dropout must be a share from 0 to below 1, not {dropout!r}.")
        self.num_states = num_states
        self.neighbors = neighbors
        self.dropout = dropout
        self.network = MLP(()) if network is None else as_network("network", network)
        self.chain = bool(chain)
        self.standardize = bool(standardize)

    @property
    def needs(self) -> Needs:
        return Needs(
            standardize=self.standardize,
            num_labels=self.num_states,
            compact=True,
            images=True,
            conditional=True,
        )

    # Training

    def recipe(self, data: Dataset) -> Recipe:
        labels = data.covariates.get("labels")
        known = labels and int(data.total(sum(np.sum(part >= 0) for *_, part in labels.chunks())))
        if not known:
            raise DataError("A CRF learns from known states, but no frame has one. Give them as labels.")
        windows = sum(math.ceil(length / _WINDOW) for length in data.sequences.lengths)
        batch_size = math.ceil(_BATCH_FRAMES * windows / data.num_frames)
        iterations = int(np.clip(_EPOCHS * data.num_frames / _BATCH_FRAMES, 500, 20_000))
        # Like a prior, decay should count for less the more labels there are, and for more the more weights.
        decay = min(_DECAY * self._inputs(data.schema.features) ** 1.5 / known, _MOST_DECAY)
        return Recipe(iterations, batch_size, _WINDOW, self._learning_rate(data.schema.features), decay)

    @property
    def context(self) -> tuple[int, int]:
        frames = self.neighbors + _MARGIN if self.chain else self.neighbors
        return frames, frames

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        return _start(self, data.schema.image or (data.schema.features,), key)

    def relative_rates(self, values: Values) -> PyTree:
        quicker = _CHAIN_RATE / self._learning_rate(len(values["center"]))
        return {name: 1.0 if name == "network" else quicker for name in values}

    def objective(self, values: Values, batch: Batch, key: PRNGKeyArray) -> Scalar:
        """The log likelihood with some cells hidden from the network at random, less a penalty on the ends.

        A few long sequences would otherwise teach that every sequence starts and stops as they did.
        """
        usual = _DROPOUT if not self._linear and batch.values.shape[-1] >= _WIDE else 0.0
        rate = usual if self.dropout is None else self.dropout
        kept = jax.random.bernoulli(key, np.float32(1 - rate), batch.values.shape) if rate else True
        score = self._score(values, batch, self._evidence(values, batch, jnp.float32(kept) / (1 - rate)))
        ends = jnp.sum(values["initial"] ** 2 + values["final"] ** 2) if self.chain else 0
        return score - _END_PRECISION * (batch.weights.sum(1) @ batch.lengths) / _WINDOW**2 * ends / 2

    def validation_score(self, values: Values, batch: Batch, key: PRNGKeyArray) -> Scalar:
        return self._score(values, batch, self._evidence(values, batch))

    @property
    def _linear(self) -> bool:
        return isinstance(self.network, MLP) and not self.network.hidden

    def _inputs(self, features: int) -> int:
        return features * (2 * self.neighbors + 1)

    def _learning_rate(self, features: int) -> float:
        """The fewer a linear map's inputs, the further each of its weights must travel."""
        return 0.06 / math.sqrt(self._inputs(features)) if self._linear else 0.005

    # Queries

    @property
    def estimators(self) -> dict[str, Kind]:
        return {"exact": "exact"}

    def log_likelihood(
        self, values: Values, batch: Batch, key: PRNGKeyArray, estimator: str, samples: int | None
    ) -> Scalar:
        return self.validation_score(values, batch, key)

    def infer(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Labelling:
        evidence = self._evidence(values, batch)
        return Labelling(values, self._chains(values, evidence, batch, batch.mask), 0 * evidence.sum())

    def states(self, inferred: Labelling) -> Int[Array, "batch time"]:
        return jax.vmap(DiscreteChain.mode)(inferred.chains)

    def posterior(self, inferred: Labelling) -> Mapping[str, Array]:
        return {"probabilities": jax.vmap(DiscreteChain.moments)(inferred.chains).marginals}

    def _score(self, values: Values, batch: Batch, evidence: Array) -> Scalar:
        """log p(the labels of the frames that count | those before them, y), with unknown labels summed out.

        By the chain rule, the windows of a sequence then add up to the whole. The gradient in the potentials is
        the statistics expected with those labels, less the statistics expected without.
        """
        if batch.labels is None:
            raise ModelError(
                "A CRF scores labels given the frames. Give the labels too: to `log_likelihood` as labels=, and "
                "to `fit` as validation={'data': ..., 'labels': ...}."
            )
        counts = batch.weights > 0
        before = jnp.cumsum(counts, 1) == 0
        through = jnp.cumsum(counts[:, ::-1], 1)[:, ::-1] > 0
        held, free = (
            jax.vmap(DiscreteChain.log_normalizer)(self._chains(values, evidence, batch, frames))
            for frames in (through, before & through)
        )
        return jnp.sum(batch.weights.max(1) * (held - free), dtype=float)

    def _evidence(
        self, values: Values, batch: Batch, gains: Array | float = 1.0
    ) -> Float[Array, "batch time K"]:
        center, scale = jax.lax.stop_gradient((values["center"], values["scale"]))
        frames = jnp.where(batch.observed, gains * (batch.values - center) / scale, 0)
        time = batch.shape[1]
        padded = jnp.pad(frames, [(0, 0), (self.neighbors, self.neighbors), (0, 0)])
        seen = jnp.stack([padded[:, at : at + time] for at in range(2 * self.neighbors + 1)], -1)
        evidence = values["network"](seen.reshape(*batch.shape, -1))
        return jnp.where(batch.observed.any(-1, keepdims=True), evidence, values["missing"])

    def _chains(
        self, values: Values, evidence: Array, batch: Batch, held: Bool[Array, "batch time"]
    ) -> DiscreteChain:
        """The chains in which any known label of a `held` frame is the only state allowed."""
        states = self.num_states
        initial = jnp.zeros(states, evidence.dtype)
        transition = jnp.zeros((states, states), evidence.dtype)
        if self.chain:
            initial = values["initial"]
            transition = values["transition"].reshape(states, states)
            last = jnp.arange(batch.shape[1]) == batch.lengths[:, None] - 1
            evidence += jnp.where(last[..., None], values["final"], 0)
        # A shift changes no probability, and keeps the two log normalisers small enough to subtract in float32.
        evidence -= jax.lax.stop_gradient(evidence.max(-1, keepdims=True))
        if batch.labels is not None:
            labels = jnp.where(held, batch.labels, -1)[..., None]
            evidence = jnp.where((labels < 0) | (labels == jnp.arange(states)), evidence, -jnp.inf)
        return jax.vmap(DiscreteChain, (None, None, 0, 0))(initial, transition, evidence, batch.lengths)

    # Parameters

    def blank(self, schema: Schema) -> Values:
        shapes = eqx.filter_eval_shape(_start, self, schema.image or (schema.features,), jax.random.key(0))
        return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)

    def parameters(self) -> Mapping[str, Parameter] | None:
        if not isinstance(self.network, MLP):
            return None
        declared = {
            "center": Parameter(("features",), default=None if self.neighbors else 0),
            "scale": Parameter(("features",), "positive", 1),
            "missing": Parameter(("states",), default=0),
        }
        if self.chain:
            declared |= dict.fromkeys(("initial", "final"), Parameter(("states",), default=0))
            declared["transition"] = Parameter(("states", "states"))
        axes = ["window" if self.neighbors else "features", *self.sizes()]
        for layer in range(len(axes) - 1):
            declared[f"network.layers.{layer}.weight"] = Parameter((axes[layer], axes[layer + 1]))
            declared[f"network.layers.{layer}.bias"] = Parameter((axes[layer + 1],), default=0)
        return declared

    def sizes(self) -> Mapping[str, int]:
        hidden = self.network.hidden if isinstance(self.network, MLP) else ()
        return {f"hidden{layer}": width for layer, width in enumerate(hidden)} | {"states": self.num_states}

    def to_params(self, values: Values, schema: Schema) -> Params:
        shown = {
            "center": schema.scaling.undo(values["center"]),
            "scale": schema.scaling.scale * values["scale"],
        }
        if self.chain:
            shown["transition"] = values["transition"].reshape(self.num_states, -1)
        return super().to_params({**values, **shown}, schema)

    def from_params(self, params: Params, schema: Schema) -> Values:
        """The network keeps the units that it was trained in, even if these data are standardised otherwise."""
        flat = {name: np.ravel(params[name]) for name in params.keys() & {"transition"}}
        values = super().from_params({**params, **flat}, schema)
        scaling = schema.scaling
        units = {"center": scaling.apply(params["center"]), "scale": params["scale"] / scaling.scale}
        return {**values, **{name: array.astype(np.float32) for name, array in units.items()}}


@jit
def _start(model: CRF, shape: Shape, key: PRNGKeyArray) -> Values:
    features = math.prod(shape)
    states = model.num_states
    if model.neighbors:
        shape += (2 * model.neighbors + 1,)
    zeros = {"center": (features,), "missing": (states,)}
    if model.chain:
        # Weight decay takes every matrix, and would keep a transition that never happens within a nat or two of
        # the rest. Held flat, it is spared.
        zeros |= {"initial": (states,), "transition": (states**2,), "final": (states,)}
    values: dict[str, PyTree] = {name: jnp.zeros(size, jnp.float32) for name, size in zeros.items()}
    network = model.network.build(key, shape, (states,), gain=0.1)
    return {**values, "scale": jnp.ones(features, jnp.float32), "network": network}
