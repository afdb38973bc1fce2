"""The encoder, from frames to Gaussian potentials on their latents. The names of its fields are those of its params."""

from typing import Literal, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.energy.factors.recognition import Latents, Recognition
from conjugax.models.autoencoders.decoder import LIKELIHOODS, unit_for
from conjugax.nets import MLP
from conjugax.nets.layers import GRU, Dense, dense, gru
from conjugax.nets.network import AbstractWeights
from conjugax.runtime.linalg import cholesky, solve_lower

Inference = Literal["frames", "pairs", "recurrent"]
_LOG_PRECISION_LIMIT = 14.0
_WIDTH = 64  # of the layers that read more than one frame


class FramePotential(NamedTuple):
    """The Gaussian potential that the encoder puts on each frame's code: N(location; code, 1 / precision)."""

    location: Latents
    log_precision: Latents  # relative to `usual`
    share: Float[Array, "batch time 1"]  # of the frame's cells that are observed
    usual: Float[Array, " M"]  # the log precision of the start

    @property
    def precision(self) -> Latents:
        """Exactly zero for a frame that is missing."""
        limit = _LOG_PRECISION_LIMIT
        return self.share * jnp.exp(self.usual + limit * jnp.tanh(self.log_precision / limit))

    @property
    def features(self) -> Float[Array, "batch time M+1"]:
        """The input of a network that reads several frames."""
        return jnp.concatenate([jnp.where(self.share > 0, self.location, 0), self.share], -1)

    def shifted(self, change: Float[Array, "batch time 2*M"]) -> "FramePotential":
        location, log_precision = jnp.split(change, 2, -1)
        return self._replace(
            location=self.location + location, log_precision=self.log_precision + log_precision
        )


class FrameSummary(NamedTuple):
    """The mean, scale and principal components of the training frames. They are not trained."""

    center: Float[Array, " features"]
    scale: Float[Array, ""]
    loadings: Float[Array, "features M"]  # of their principal components, in deviations of the noise


@final
class FrameEncoder(eqx.Module):
    """Encodes each frame on its own, by a linear map plus a network."""

    summary: FrameSummary
    linear: Dense
    network: AbstractWeights
    gain: Float[Array, " 2*M"]  # of the network
    log_precision: Float[Array, " M"]  # of the start; not trained
    observations: str = eqx.field(static=True)

    @property
    def unit(self) -> Float[Array, " 2*M"]:
        """Of the steps of the weights that give each output."""
        return jnp.pad(
            unit_for(jnp.exp(-self.log_precision / 2)), (0, len(self.log_precision)), constant_values=1
        )

    def __call__(self, batch: Batch) -> FramePotential:
        center, scale, loadings = jax.lax.stop_gradient(self.summary)
        frames = (LIKELIHOODS[self.observations].stabilize(batch.values) - center) / scale
        frames = jnp.where(batch.observed, frames, 0)
        if batch.gaps.partial:
            frames = jnp.where(batch.observed, frames, _expected(frames, batch.observed, loadings))
        location, log_precision = jnp.split(self.linear(frames) + self.gain * self.network(frames), 2, -1)
        share = batch.observed.mean(-1, frames.dtype, keepdims=True)
        return FramePotential(location, log_precision, share, jax.lax.stop_gradient(self.log_precision))


@final
class Context(eqx.Module):
    """Corrects each frame's potential from the whole sequence."""

    forward: GRU
    backward: GRU
    output: Dense

    def __call__(self, potential: FramePotential, batch: Batch) -> FramePotential:
        forward = self.forward(potential.features, batch.mask)
        backward = self.backward(potential.features, batch.mask, reverse=True)
        return potential.shifted(self.output(jnp.concatenate([forward, backward], -1)))


@final
class Encoder(eqx.Module):
    """The potential −Σ precision (c − location)² / 2 on the code c = link(x). So it is full in x, at little cost.

    With `pairs`, each two neighbouring frames add −|G (c[t − 1] − location[t − 1], c[t] − location[t])|² / 2,
    for a matrix G that this network reads from them. Any G leaves the precision positive semidefinite.
    """

    reader: FrameEncoder
    link: Dense
    context: Context | None = None
    pairs: AbstractWeights | None = None
    refinements: int = eqx.field(static=True, default=0)  # the most steps by which the decoder corrects it

    def __call__(self, batch: Batch) -> Recognition:
        potential = self.reader(batch)
        if self.context is not None:
            potential = self.context(potential, batch)
        size = potential.location.shape[-1]
        # The quadratics are expanded, so they take the widest type enabled.
        weight = self.link.weight.astype(float)
        precision = potential.precision.astype(float)
        target = potential.location.astype(float) - self.link.bias
        constant = -jnp.sum(precision * target**2, -1) / 2
        linear = (precision * target) @ weight.T
        diagonal = jnp.tensordot(precision, weight.T[:, :, None] * weight.T[:, None], 1)
        if self.pairs is None or batch.shape[1] == 1:
            return Recognition(constant, linear, diagonal)

        both = (potential.share[:, :-1] > 0) & (potential.share[:, 1:] > 0)
        neighbours = jnp.concatenate([potential.location[:, :-1], potential.location[:, 1:]], -1)
        roots = jnp.where(both, self.pairs(neighbours), 0)
        roots = roots.reshape(len(roots), -1, 2, size, size).astype(float)
        before, after = (
            roots[:, :, side] * jnp.sqrt(jnp.where(both, part, 1))[:, :, None]
            for side, part in enumerate((precision[:, :-1], precision[:, 1:]))
        )
        aim = jnp.matvec(before, target[:, :-1]) + jnp.matvec(after, target[:, 1:])
        before = before @ weight.T
        after = after @ weight.T
        return Recognition(
            constant.at[:, 1:].add(-jnp.sum(aim**2, -1) / 2),
            linear.at[:, :-1].add(jnp.vecmat(aim, before)).at[:, 1:].add(jnp.vecmat(aim, after)),
            diagonal.at[:, :-1].add(before.mT @ before).at[:, 1:].add(after.mT @ after),
            after.mT @ before,
        )


def build_encoder(
    reader: FrameEncoder, link: Dense, inference: Inference, refinements: int, key: PRNGKeyArray
) -> Encoder:
    """Adds to a frame's encoder the networks that this kind of inference needs, with outputs near zero."""
    size = len(reader.linear.bias) // 2
    if inference == "pairs":
        # The potential is the square of this network, and so has no slope where that is exactly zero.
        pairs = MLP(_WIDTH).build(key, (2 * size,), (2 * size**2,), 0.01)
        return Encoder(reader, link, pairs=pairs, refinements=refinements)
    if inference == "recurrent":
        *keys, key = jax.random.split(key, 3)
        forward, backward = (gru(key, size + 1, _WIDTH) for key in keys)
        context = Context(forward, backward, dense(key, 2 * _WIDTH, 2 * size, 0.0))
        return Encoder(reader, link, context, refinements=refinements)
    return Encoder(reader, link, refinements=refinements)


def _expected(frames: Array, observed: Array, loadings: Float[Array, "features M"]) -> Array:
    """Each frame given its observed cells, under probabilistic PCA."""
    products = loadings[:, :, None] * loadings[:, None]
    root = cholesky(jnp.eye(loadings.shape[1]) + jnp.tensordot(observed.astype(float), products, 1))
    scores = solve_lower(root, solve_lower(root, (frames @ loadings)[..., None]), transpose=True)[..., 0]
    return scores.astype(frames.dtype) @ loadings.T
