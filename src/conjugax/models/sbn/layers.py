"""The layers of a sigmoid belief network, and the distribution of a frame that they give.

Every prior, emission and recognition network here is made of one kind of `Layer`.
"""

import abc
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from conjugax.energy.factors.quadratic import LOG_TWO_PI

Units = Float[Array, "*rows units"]
Past = Float[Array, "*rows lags_by_units"]  # earlier steps side by side, the latest first
Absent = Float[Array, "*rows lags"]  # 1 for a lag that reaches back before the sequence

Observed = Bool[Array, "*rows features"]
PerFrame = Float[Array, "*rows"]


class Layer(NamedTuple):
    """a[t] = bias + given · parent[t] + Σ_k (own_k · self[t−k] + below_k · lower[t−k]). What it lacks is None.

    Before the sequence, everything is zero, and column k of `start` is added in place of lag k's terms.
    """

    bias: Float[Array, " out"]
    start: Float[Array, "out lags"] | None = None
    given: Float[Array, "out parent"] | None = None
    own: Float[Array, "out lags self"] | None = None
    below: Float[Array, "out lags lower"] | None = None

    def __call__(
        self, absent: Absent, given: Units | None = None, own: Past | None = None, below: Past | None = None
    ) -> Units:
        """The activations, less the terms of any input that is None. Leading axes broadcast."""
        offset = self.bias if self.start is None else self.bias + absent @ self.start.T
        return self.add(offset, given, own, below)

    def add(
        self, total: Units, given: Units | None = None, own: Past | None = None, below: Past | None = None
    ) -> Units:
        """`total` plus the terms of these inputs."""
        for weights, inputs in ((self.below, below), (self.own, own), (self.given, given)):
            if weights is not None and inputs is not None:
                total = total + inputs @ weights.reshape(len(weights), -1).T
        return total


def lagged(sequence: Float[Array, "*rows time units"], lags: int) -> Past:
    """The past of every step at once."""
    time = sequence.shape[-2]
    padded = jnp.pad(sequence, [(0, 0)] * (sequence.ndim - 2) + [(lags, 0), (0, 0)])
    return jnp.concatenate([padded[..., lags - k : lags - k + time, :] for k in range(1, lags + 1)], -1)


def absent_lags(time: int, lags: int, dtype: jnp.dtype) -> Absent:
    return (jnp.arange(time)[:, None] <= jnp.arange(lags)).astype(dtype)


def pushed(past: Past, latest: Units) -> Past:
    """The past of the next step."""
    latest = jnp.broadcast_to(latest, past.shape[:-1] + latest.shape[-1:])
    return jnp.concatenate([latest, past[..., : -latest.shape[-1]]], -1)


def log_bernoulli(bits: Units, logits: Units) -> Units:
    """For grey values it is minus the cross-entropy."""
    return bits * logits - _softplus(logits)


@jax.custom_jvp
def _softplus(logits: Units) -> Units:
    return jnp.maximum(logits, 0) + jnp.log(1 + jnp.exp(-jnp.abs(logits)))


# jax.nn.softplus takes two more exponentials for its derivative, which is much of an update.
_softplus.defjvps(lambda tangent, _, logits: tangent * jax.nn.sigmoid(logits))


class Inputs(NamedTuple):
    """What an emission layer is called with."""

    absent: Absent
    given: Units | None
    own: Past


class Completed(NamedTuple):
    """Of each cell that was not observed."""

    mean: Units
    draw: Units


class AbstractObservations(eqx.Module):
    """The distribution of a frame, given the bottom hidden layer and the frames before it."""

    emission: eqx.AbstractVar[Layer]

    @abc.abstractmethod
    def log_prob(self, inputs: Inputs, frames: Units, observed: Observed) -> PerFrame:
        """Of the observed cells. The others must be finite, and are read only as inputs to later cells."""

    @abc.abstractmethod
    def complete(
        self, inputs: Inputs, frames: Units, observed: Observed, total: PerFrame, key: PRNGKeyArray
    ) -> Completed:
        """Draws the cells that were not observed. Counts need the `total` of a frame that has no observed cell."""

    def clip(self, frames: Units, last: Units) -> Units:
        """Generated frames, kept from running away."""
        return frames


@final
class Binary(AbstractObservations):
    """Independent bits, whose logits are `emission`."""

    emission: Layer

    def log_prob(self, inputs: Inputs, frames: Units, observed: Observed) -> PerFrame:
        return jnp.where(observed, log_bernoulli(frames, self.emission(*inputs)), 0).sum(-1)

    def complete(
        self, inputs: Inputs, frames: Units, observed: Observed, total: PerFrame, key: PRNGKeyArray
    ) -> Completed:
        mean = _each(total, jax.nn.sigmoid(self.emission(*inputs)))
        return Completed(mean, jax.random.bernoulli(key, mean).astype(mean.dtype))


@final
class Real(AbstractObservations):
    """Independent normals, with means `emission` and log deviations `log_scale`, held between `lowest` and `highest`.

    Without those limits, one large drawn frame raises the next one's deviation, and generation explodes. The means
    can be unstable too, so generated frames are held between `floor` and `ceiling`.
    """

    emission: Layer
    log_scale: Layer
    lowest: Float[Array, " features"]
    highest: Float[Array, " features"]
    floor: Float[Array, " features"]
    ceiling: Float[Array, " features"]

    def log_prob(self, inputs: Inputs, frames: Units, observed: Observed) -> PerFrame:
        log_scale = self._log_scale(inputs)
        residuals = jnp.where(observed, frames - self.emission(*inputs), 0) * jnp.exp(-log_scale)
        return -jnp.where(observed, LOG_TWO_PI / 2 + log_scale + residuals**2 / 2, 0).sum(-1)

    def complete(
        self, inputs: Inputs, frames: Units, observed: Observed, total: PerFrame, key: PRNGKeyArray
    ) -> Completed:
        mean = _each(total, self.emission(*inputs))
        noise = jax.random.normal(key, mean.shape, mean.dtype)
        return Completed(mean, mean + jnp.exp(self._log_scale(inputs)) * noise)

    def clip(self, frames: Units, last: Units) -> Units:
        # A forecast from beyond the limits must not jump back to them.
        return jnp.clip(frames, jnp.minimum(self.floor, last), jnp.maximum(self.ceiling, last))

    def _log_scale(self, inputs: Inputs) -> Units:
        return jnp.clip(self.log_scale(*inputs), *jax.lax.stop_gradient((self.lowest, self.highest)))


@final
class Counts(AbstractObservations):
    """A multinomial with logits `emission`, given the total of the observed cells, less its coefficient."""

    emission: Layer

    def log_prob(self, inputs: Inputs, frames: Units, observed: Observed) -> PerFrame:
        logits = self.emission(*inputs)
        return jnp.where(observed, frames * (logits - _log_sum(logits, observed)), 0).sum(-1)

    def complete(
        self, inputs: Inputs, frames: Units, observed: Observed, total: PerFrame, key: PRNGKeyArray
    ) -> Completed:
        logits = _each(total, self.emission(*inputs))
        some = observed.any(-1, keepdims=True)
        known = jnp.where(some, jnp.where(observed, frames, 0).sum(-1, keepdims=True), total[..., None])
        mean = known * jnp.exp(logits - _log_sum(logits, observed))
        # How many cells are missing from a partly observed frame is not modelled, so they keep their means.
        whole = jax.random.multinomial(key, jnp.round(total), jax.nn.softmax(logits), dtype=mean.dtype)
        return Completed(mean, jnp.where(some, mean, whole))


@final
class WithinFrame(AbstractObservations):
    """Bits that each depend on those before it in the frame, through a NADE (Larochelle and Murray, 2011).

    logit[m] = emission[m] + outward[m] · relu(context + Σ_{j<m} inward[j] frame[j])
    """

    emission: Layer
    context: Layer
    inward: Float[Array, "features units"]
    outward: Float[Array, "features units"]

    def log_prob(self, inputs: Inputs, frames: Units, observed: Observed) -> PerFrame:
        logits, _ = self._scan_cells(inputs, frames, observed, None)
        return jnp.where(observed, log_bernoulli(frames, logits), 0).sum(-1)

    def complete(
        self, inputs: Inputs, frames: Units, observed: Observed, total: PerFrame, key: PRNGKeyArray
    ) -> Completed:
        noise = jax.random.logistic(key, total.shape + frames.shape[-1:], frames.dtype)
        logits, bits = self._scan_cells(inputs, frames, observed, noise)
        return Completed(jax.nn.sigmoid(logits), bits)

    def _scan_cells(
        self, inputs: Inputs, frames: Units, observed: Observed, noise: Units | None
    ) -> tuple[Units, Units]:
        def cell(state: Units, given: tuple) -> tuple[Units, tuple[PerFrame, PerFrame]]:
            inward, outward, (logit, bit, known, noise) = given
            logit = logit + jnp.sum(jax.nn.relu(state) * outward, -1)
            bit = bit if noise is None else jnp.where(known, bit, logit + noise > 0)
            return state + bit[..., None] * inward, (logit, bit)

        columns = self.emission(*inputs), frames, observed, noise
        rows = jnp.broadcast_shapes(*(array.shape[:-1] for array in jax.tree.leaves(columns)))
        state = jnp.broadcast_to(self.context(*inputs), rows + self.inward.shape[1:])
        by_cell = jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), columns)
        _, found = jax.lax.scan(jax.checkpoint(cell), state, (self.inward, self.outward, by_cell))
        return jnp.moveaxis(found[0], 0, -1), jnp.moveaxis(found[1], 0, -1)


def _each(total: PerFrame, cells: Units) -> Units:
    """`cells` for every frame that is to be drawn."""
    return jnp.broadcast_to(cells, total.shape + cells.shape[-1:])


def _log_sum(logits: Units, observed: Observed) -> Units:
    """Over the observed cells or, in a frame with none, over all."""
    counted = observed | ~observed.any(-1, keepdims=True)
    return jax.nn.logsumexp(jnp.where(counted, logits, -jnp.inf), -1, keepdims=True)
