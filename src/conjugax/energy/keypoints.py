"""The factors that place a pose in the arena and see it through a tracker (Weinreb et al. 2024).

Positions reach them in the user's units. Everything else is measured from `Skeleton.origin`, in body lengths, so
that the priors suit any units.
"""

import math
from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.data.batch import Batch
from conjugax.energy.banded_chain import BandedStatistics
from conjugax.energy.belief import Beliefs
from conjugax.energy.factors import AbstractFactor
from conjugax.energy.headings import Direction
from conjugax.energy.latent_chain import LatentStatistics
from conjugax.energy.quadratic import LOG_TWO_PI

Points = Float[Array, "batch time P D"]

_ARENA = 1000.0  # the deviation of the first centroid, in body lengths


class Skeleton(NamedTuple):
    """The pose x puts the keypoints at `shape + loadings @ x` from their centroid, facing along the first axis."""

    shape: Float[Array, "P D"]
    loadings: Float[Array, "P D M"]
    origin: Float[Array, " D"]
    length: Float[Array, ""]

    def posed(self, pose: Float[Array, "batch time M"]) -> Points:
        return self.shape + jnp.einsum("pdm,btm->btpd", self.loadings, pose)

    def measure(self, batch: Batch) -> tuple[Points, Float[Array, "batch time P"]]:
        """The points in body lengths, and the confidence in each: zero if it lacks any coordinate."""
        shape = *batch.shape, *self.shape.shape
        seen = batch.observed.reshape(shape).all(-1)
        confidence = seen * (1.0 if batch.confidence is None else batch.confidence)
        points = (batch.values.reshape(shape) - self.origin) / self.length
        return points, confidence.astype(points.dtype)


def turned(points: Points, direction: Direction) -> Points:
    """Rotates the first two coordinates anticlockwise, by the angle that has this cosine and sine."""
    cos, sin = (part[..., None, None] for part in direction)
    x, y, height = jnp.split(points, [1, 2], -1)
    return jnp.concatenate([cos * x - sin * y, sin * x + cos * y, height], -1)


def overlaps(first: Points, second: Points) -> tuple[Array, Array]:
    """(a, b) for each point, such that the planar part of `turned(first) · second` is a cos + b sin."""
    (x, y), (u, v) = ((part[..., 0], part[..., 1]) for part in (first, second))
    return x * u + y * v, x * v - y * u


@final
class Keypoints(AbstractFactor):
    """point[t, p] ~ N(centroid[t] + R(heading[t]) posed[t, p], I / (precision[p] confidence[t, p] trust[t, p])).

    Rotation keeps lengths, so the squared error is affine in the statistics of every block.
    """

    blocks: tuple[str, ...] = eqx.field(
        static=True, kw_only=True, default=("trust", "heading", "centroid", "latent", "precision", "skeleton")
    )

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        trust, heading, centroid, pose, precision, skeleton = (beliefs[b].statistics for b in self.blocks)
        points, confidence = skeleton.measure(batch)
        error = _squared_error(points, heading, centroid, pose, skeleton)
        seen = confidence > 0
        log_precision = trust[0] + precision[0] + jnp.log(jnp.where(seen, confidence, 1) / skeleton.length**2)
        terms = seen * points.shape[-1] * (log_precision - LOG_TWO_PI)
        return jnp.sum(terms - confidence * precision[1] * trust[1] * error, -1) / 2


def _squared_error(
    points: Points, heading: Direction, centroid: LatentStatistics, pose: BandedStatistics, skeleton: Skeleton
) -> Float[Array, "batch time P"]:
    """E|point − centroid − R posed|²: the error at the means, with what each block's spread adds to it."""
    offsets, posed = points - centroid.mean[:, :, None], skeleton.posed(pose.mean)
    along, across = overlaps(posed, offsets)
    overlap = heading[0][..., None] * along + heading[1][..., None] * across
    overlap += jnp.sum(posed[..., 2:] * offsets[..., 2:], -1)

    wobble = jnp.trace(centroid.second, 0, -2, -1) - jnp.sum(centroid.mean**2, -1)
    covariance = pose.products[:, :, 0] - pose.mean[..., :, None] * pose.mean[..., None, :]
    spread = jnp.einsum("btij,pij->btp", covariance, skeleton.loadings.mT @ skeleton.loadings)
    return jnp.sum(offsets**2 + posed**2, -1) - 2 * overlap + wobble[..., None] + spread


@final
class Wandering(AbstractFactor):
    """The centroid's random walk. The blocks are a `LatentChain` and the gamma precision of a step."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("centroid", "travel"))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        centroid, (log_precision, precision) = (beliefs[name].statistics for name in self.blocks)
        dims = centroid.mean.shape[-1]
        square, cross = (jnp.trace(part, 0, -2, -1) for part in (centroid.second, centroid.cross))
        first = -2 * dims * math.log(_ARENA) - square[:, :1] / _ARENA**2
        steps = dims * log_precision - precision * (square[:, 1:] - 2 * cross + square[:, :-1])
        return (jnp.concatenate([first, steps], 1) - dims * LOG_TWO_PI) / 2
