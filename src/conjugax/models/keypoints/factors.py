"""The factors that place a pose in the arena and see it through a tracker (Weinreb et al. 2024).

Positions reach them in the user's units. Everything else is measured from `Skeleton.origin`, in body lengths, so
that the priors suit any units.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs, only
from conjugax.energy.blocks.latent_chain import LatentStatistics
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.energy.terms import AbstractEvidence, AbstractFactor
from conjugax.models.keypoints.blocks import Direction
from conjugax.models.keypoints.dynamics import BandedStatistics

# One array for each coordinate, with time last: XLA vectorises only that axis, and P and D are short.
Points = Sequence[Float[Array, "P batch time"]]

ARENA = 1000.0  # the deviation of the first centroid, in body lengths


class Skeleton(NamedTuple):
    """The pose x puts the keypoints at `shape + loadings @ x` from their centroid, facing along the first axis."""

    shape: Float[Array, "P D"]
    loadings: Float[Array, "P D M"]
    origin: Float[Array, " D"]
    length: Float[Array, ""]

    @property
    def rest(self) -> Points:
        """The points of the pose zero."""
        return list(self.shape.T[..., None, None])

    def posed(self, pose: Float[Array, "batch time M"]) -> Points:
        changes = (jnp.tensordot(loadings, pose, (1, 2)) for loadings in self.loadings.swapaxes(0, 1))
        return [rest + change for rest, change in zip(self.rest, changes, strict=True)]

    def placed(
        self, pose: Float[Array, "batch time M"], centroid: Float[Array, "batch time D"], heading: Direction
    ) -> Float[Array, "batch time P*D"]:
        """The frames, with no noise."""
        return self.frames(minus(rotate(self.posed(pose), heading), list(-time_last(centroid))))

    def measure(self, batch: Batch) -> tuple[Points, Float[Array, "P batch time"]]:
        """The points in body lengths, and the confidence in each: zero if it lacks any coordinate."""
        dims = len(self.origin)
        values = time_last(batch.values)
        observed = time_last(batch.observed)
        points = [(values[axis::dims] - self.origin[axis]) / self.length for axis in range(dims)]
        seen = math.prod(observed[axis::dims].astype(points[0].dtype) for axis in range(dims))
        return points, jnp.asarray(seen if batch.confidence is None else seen * time_last(batch.confidence))

    def frames(self, points: Points) -> Float[Array, "batch time P*D"]:
        """The inverse of `measure`."""
        frames = self.origin + self.length * jnp.stack(points, -1).transpose(1, 2, 0, 3)
        return frames.reshape(*frames.shape[:2], -1)


def time_last(array: Float[Array, "batch time N"]) -> Float[Array, "N batch time"]:
    return jnp.moveaxis(array, -1, 0)


def minus(first: Points, second: Points) -> Points:
    return [one - other for one, other in zip(first, second, strict=True)]


def squared(points: Points) -> Array:
    """Each point's squared length."""
    return functools.reduce(jnp.add, map(jnp.square, points))


def rotate(points: Points, direction: Direction) -> Points:
    """Rotates the first two coordinates anticlockwise, by the angle that has this cosine and sine."""
    x, y, *height = points
    cos, sin = direction
    return [cos * x - sin * y, sin * x + cos * y, *height]


def overlaps(first: Points, second: Points) -> tuple[Array, Array]:
    """(a, b) for each point, such that the planar part of `rotate(first) · second` is a cos + b sin."""
    x, y = first[:2]
    u, v = second[:2]
    return x * u + y * v, x * v - y * u


@final
class Keypoints(AbstractFactor):
    """point[t, p] ~ N(centroid[t] + R(heading[t]) posed[t, p], I / (precision[p] confidence[t, p] scale[t, p])).

    Rotation keeps lengths, so the squared error is affine in the statistics of every block.
    """

    blocks: tuple[str, ...] = eqx.field(
        static=True, kw_only=True, default=("scale", "heading", "centroid", "latent", "precision", "skeleton")
    )

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        scene = self._scene(beliefs, batch)
        (log_scale, _), (log_precision, _) = (beliefs[self.blocks[index]].statistics for index in (0, 4))
        log_weights = time_last(log_scale + log_precision) - 2 * jnp.log(scene.skeleton.length)
        log_weights += jnp.log(jnp.where(scene.confidence > 0, scene.confidence, 1))
        return _sum_over_points(scene.cells * (log_weights - LOG_TWO_PI) - scene.weights * scene.error) / 2

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        scene = self._scene(beliefs, batch)
        to_precision = functools.partial(scene.to_precision, batch)
        messages = scene.to_scale, scene.to_heading, scene.to_centroid, scene.to_pose, to_precision
        return messages[self.blocks.index(name)]()

    def _scene(self, beliefs: Beliefs, batch: Batch) -> "_Scene":
        """Gathers the statistics, with time as their last axis."""
        (_, scale), heading, centroid, pose, (_, precision), skeleton = (
            beliefs[name].statistics for name in self.blocks
        )
        points, confidence = skeleton.measure(batch)
        precision = precision[:, None, None]
        return _Scene(points, confidence, time_last(scale), heading, centroid, pose, precision, skeleton)


class _Scene(NamedTuple):
    """The expected statistics that `Keypoints` joins, and its gradient in each. Autodiff's take thrice as long."""

    points: Points
    confidence: Float[Array, "P batch time"]
    scale: Float[Array, "P batch time"]
    heading: Direction
    centroid: LatentStatistics
    pose: BandedStatistics
    precision: Float[Array, "P 1 1"]
    skeleton: Skeleton

    @property
    def cells(self) -> Float[Array, "P batch time"]:
        return jnp.where(self.confidence > 0, len(self.points), 0).astype(self.confidence.dtype)

    @property
    def weights(self) -> Float[Array, "P batch time"]:
        return self.confidence * self.precision * self.scale

    @property
    def offsets(self) -> Points:
        return minus(self.points, self.middle)

    @property
    def middle(self) -> Points:
        return list(time_last(self.centroid.mean))

    @property
    def posed(self) -> Points:
        return self.skeleton.posed(self.pose.mean)

    @property
    def error(self) -> Float[Array, "P batch time"]:
        """E|point − centroid − R posed|²: the error at the means, and what each block's spread adds to it."""
        cos, sin = self.heading
        posed = self.posed
        loadings = self.skeleton.loadings
        at_means = squared(minus(self.offsets, rotate(posed, self.heading)))
        of_heading = (1 - cos**2 - sin**2) * squared(posed[:2])
        of_centroid = _trace(self.centroid.second) - squared(self.middle)
        of_pose = jnp.einsum("pij,btij->pbt", loadings.mT @ loadings, self.pose.covariance)
        return at_means + of_heading + of_centroid + of_pose

    def to_scale(self) -> PyTree:
        parts = self.cells / 2, -self.confidence * self.precision * self.error / 2
        return tuple(jnp.moveaxis(part, 0, -1) for part in parts)

    def to_precision(self, batch: Batch) -> PyTree:
        parts = self.cells / 2, -self.confidence * self.scale * self.error / 2
        return tuple(jnp.tensordot(part, batch.weights, 2) for part in parts)

    def to_heading(self) -> PyTree:
        return tuple(_sum_over_points(self.weights * part) for part in overlaps(self.posed, self.offsets))

    def to_centroid(self) -> PyTree:
        votes = minus(self.points, rotate(self.posed, self.heading))
        mean = jnp.stack([_sum_over_points(self.weights * vote) for vote in votes], -1)
        second = _sum_over_points(self.weights)[..., None, None] * jnp.eye(len(votes)) / -2
        return only(self.centroid, mean=mean, second=second)

    def to_pose(self) -> PyTree:
        cos, sin = self.heading
        loadings = self.skeleton.loadings
        changes = minus(rotate(self.offsets, (cos, -sin)), self.skeleton.rest)
        mean = sum(
            jnp.tensordot(own, self.weights * change, (0, 0))
            for own, change in zip(loadings.swapaxes(0, 1), changes, strict=True)
        )
        second = jnp.tensordot(loadings.mT @ loadings / -2, self.weights, (0, 0))
        return only(self.pose, mean=jnp.moveaxis(mean, 0, -1), second=jnp.moveaxis(second, (0, 1), (2, 3)))


def _sum_over_points(terms: Float[Array, "P batch time"]) -> Float[Array, "batch time"]:
    return jnp.tensordot(jnp.ones(len(terms), terms.dtype), terms, 1)


def _trace(matrices: Float[Array, "*batch D D"]) -> Float[Array, "*batch"]:
    return functools.reduce(jnp.add, (matrices[..., axis, axis] for axis in range(matrices.shape[-1])))


@final
class CentroidWalk(AbstractFactor):
    """The centroid's random walk. The blocks are a `LatentChain` and the gamma precision of a step."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("centroid", "travel"))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        centroid, travel = (beliefs[name].statistics for name in self.blocks)
        return _walk(centroid, *travel)[..., 0]


@final
class SwitchingWalk(AbstractEvidence):
    """`CentroidWalk`, with the precision of a step chosen by the state that it ends in."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "centroid", "travel"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        centroid, travel = (beliefs[name].statistics for name in self.blocks[1:])
        return _walk(centroid, *travel).astype(batch.dtype)


def _walk(centroid: LatentStatistics, log_precision: Array, precision: Array) -> Float[Array, "batch time K"]:
    """The expected log density of each centroid given the one before, for each of K precisions."""
    dims = centroid.mean.shape[-1]
    square = _trace(centroid.second)[..., None]
    cross = _trace(centroid.cross)[..., None]
    first = -2 * dims * math.log(ARENA) - square[:, :1] / ARENA**2
    steps = dims * log_precision - precision * (square[:, 1:] - 2 * cross + square[:, :-1])
    return (jnp.concatenate([first + jnp.zeros_like(precision), steps], 1) - dims * LOG_TWO_PI) / 2
