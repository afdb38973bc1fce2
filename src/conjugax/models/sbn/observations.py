"""The distribution of a frame, given the bottom hidden layer and the frames before it."""

import abc
import math
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from conjugax.models.sbn.layer import Absent, Layer, Past, Units, log_bernoulli

Observed = Bool[Array, "*rows features"]
PerFrame = Float[Array, "*rows"]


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
    emission: eqx.AbstractVar[Layer]

    @abc.abstractmethod
    def log_prob(self, inputs: Inputs, frames: Units, observed: Observed) -> PerFrame:
        """Of the observed cells. The others must be finite, and are read only as inputs to later cells."""

    @abc.abstractmethod
    def complete(
        self, inputs: Inputs, frames: Units, observed: Observed, total: PerFrame, key: PRNGKeyArray
    ) -> Completed:
        """Draws the cells that were not observed. Counts need the `total` of a frame that has no observed cell."""

    def restrained(self, frames: Units, last: Units) -> Units:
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
        return -jnp.where(observed, math.log(2 * math.pi) / 2 + log_scale + residuals**2 / 2, 0).sum(-1)

    def complete(
        self, inputs: Inputs, frames: Units, observed: Observed, total: PerFrame, key: PRNGKeyArray
    ) -> Completed:
        mean = _each(total, self.emission(*inputs))
        noise = jax.random.normal(key, mean.shape, mean.dtype)
        return Completed(mean, mean + jnp.exp(self._log_scale(inputs)) * noise)

    def restrained(self, frames: Units, last: Units) -> Units:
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
        logits, some = _each(total, self.emission(*inputs)), observed.any(-1, keepdims=True)
        known = jnp.where(some, jnp.sum(frames * observed, -1, keepdims=True), total[..., None])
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
        logits, _ = self._sweep(inputs, frames, observed, None)
        return jnp.where(observed, log_bernoulli(frames, logits), 0).sum(-1)

    def complete(
        self, inputs: Inputs, frames: Units, observed: Observed, total: PerFrame, key: PRNGKeyArray
    ) -> Completed:
        noise = jax.random.logistic(key, total.shape + frames.shape[-1:], frames.dtype)
        logits, bits = self._sweep(inputs, frames, observed, noise)
        return Completed(jax.nn.sigmoid(logits), bits)

    def _sweep(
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
