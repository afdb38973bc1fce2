"""Drawing keypoints a frame at a time. A heading has no dynamics, so the animal keeps the one that it has."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from conjugax.energy.blocks.latent_chain import last_moments
from conjugax.energy.energy import Inferred
from conjugax.models.base import Values
from conjugax.models.derived.observations import draw_gaussian
from conjugax.models.keypoints.causal import shows_heading
from conjugax.models.keypoints.dynamics import BandedStatistics
from conjugax.runtime.linalg import inverse


class Body(NamedTuple):
    """The animal after a frame. Lengths are in body lengths."""

    poses: Float[Array, "L M"]  # latest first
    centroid: Float[Array, " D"]
    heading: Float[Array, " 2"]
    frames: Int[Array, ""]  # so far

    @classmethod
    def at_origin(cls, values: Values, lags: int) -> "Body":
        """At the origin, facing along the first axis."""
        _, dims, size = values["skeleton"].loadings.shape
        return cls(jnp.zeros((lags, size)), jnp.zeros(dims), jnp.eye(2)[0], jnp.zeros((), int))

    @classmethod
    def at_ends(cls, inferred: Inferred, key: PRNGKeyArray) -> "Body":
        """A draw of each sequence's last body, which faces as it was last seen to."""
        batch = inferred.batch
        statistics = inferred.statistics
        pose_key, centroid_key = jax.random.split(key)
        poses = jax.vmap(_last_poses)(
            statistics["latent"], batch.lengths, jax.random.split(pose_key, batch.shape[0])
        )
        centroid = draw_gaussian(*last_moments(statistics["centroid"], batch), centroid_key)
        seen = jnp.max(jnp.where(shows_heading(inferred.values, batch), jnp.arange(batch.shape[1]), 0), 1)
        cos, sin = (part[jnp.arange(len(seen)), seen] for part in statistics["heading"])
        angle = jnp.arctan2(sin, cos).astype(float)
        return cls(
            poses, centroid, jnp.stack([jnp.cos(angle), jnp.sin(angle)], -1), batch.lengths.astype(int)
        )

    def moved(self, values: Values, state: Array, first_variance: float, key: PRNGKeyArray) -> "Body":
        """One frame later, in this state."""
        weights, precision = (part[state] for part in values["dynamics"])
        pose_key, centroid_key = jax.random.split(key)
        moving = self.frames >= len(self.poses)
        mean = jnp.where(moving, weights @ jnp.append(self.poses, 1), 0)
        covariance = jnp.where(moving, inverse(precision), first_variance * jnp.eye(len(mean)))
        poses = jnp.concatenate([draw_gaussian(mean, covariance, pose_key)[None], self.poses[:-1]])
        travel = jnp.broadcast_to(values["travel"], len(values["initial"]))[state]
        centroid = self.centroid + jax.random.normal(centroid_key, self.centroid.shape) / jnp.sqrt(travel)
        return Body(poses, centroid, self.heading, self.frames + 1)

    def tracked(self, values: Values, dof: int, key: PRNGKeyArray) -> Float[Array, " P*D"]:
        """The frame that a tracker gives at a confidence of one."""
        skeleton = values["skeleton"]
        scale_key, noise_key = jax.random.split(key)
        points = skeleton.placed(self.poses[None, :1], self.centroid[None, None], tuple(self.heading))[0, 0]
        precisions = (
            values["precision"] * jax.random.chisquare(scale_key, dof, values["precision"].shape) / dof
        )
        errors = jax.random.normal(noise_key, skeleton.shape.shape) / jnp.sqrt(precisions)[:, None]
        return points + skeleton.length * errors.ravel()


def _last_poses(statistics: BandedStatistics, length: Array, key: PRNGKeyArray) -> Float[Array, "L M"]:
    """A joint draw of one sequence's last poses. Any before its first frame are zero."""
    lags, size = statistics.cross.shape[1:3]
    times = length - 1 - jnp.arange(lags)
    mean, second, cross = (
        part[jnp.maximum(times, 0)] * (times >= 0).reshape(-1, *[1] * (part.ndim - 1)) for part in statistics
    )
    products = jnp.concatenate([second[:, None], cross], 1)
    row, column = np.indices((lags, lags))
    blocks = products[np.minimum(row, column), np.abs(row - column)]
    blocks = jnp.where((row > column)[..., None, None], blocks.mT, blocks)
    covariance = blocks.swapaxes(1, 2).reshape(lags * size, -1) - jnp.outer(mean, mean)
    return draw_gaussian(mean.ravel(), covariance, key).reshape(lags, size)
