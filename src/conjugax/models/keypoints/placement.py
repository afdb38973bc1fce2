"""Rough answers that need no fit: where the animal is in each frame, and which of its points are frozen."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.energy import Energy
from conjugax.models.keypoints.blocks import Direction
from conjugax.models.keypoints.dynamics import BandedChain
from conjugax.models.keypoints.factors import Points, minus, overlaps, rotate, squared
from conjugax.runtime.compiling import jit

_PASSES = 6
_LEEWAY = 0.25  # how far a point may stray from the shape before it counts for half, in body lengths
_BELIEVED = 0.2  # the agreement of a point that strays twice as far

_LEAST_FROZEN_FRAMES = 10
_LEAST_TRAVEL = 0.15  # of the body from its mean place meanwhile, in body lengths


class Placement(NamedTuple):
    centroid: Float[Array, "batch time D"]
    heading: Direction
    aligned: Points  # the points as seen from the animal
    agreement: Float[Array, "P batch time"]  # 1 for a point that is where the shape has it, and 0 far from it


@jit
def place(points: Points, confidence: Float[Array, "P batch time"], shape: Float[Array, "P D"]) -> Placement:
    """Procrustes analysis, reweighted for Cauchy errors. Lengths are in body lengths."""
    rest = list(shape.T[..., None, None])

    def improve(_: Array, last: Placement) -> Placement:
        weights = confidence * last.agreement
        weights /= jnp.maximum(weights.sum(0), jnp.finfo(weights.dtype).tiny)
        middle, own_middle = ([jnp.sum(weights * axis, 0) for axis in each] for each in (points, rest))
        along, across = (jnp.sum(weights * part, 0) for part in overlaps(rest, minus(points, middle)))
        angle = jnp.arctan2(across, along)
        cos = jnp.cos(angle)
        sin = jnp.sin(angle)
        centroid = minus(middle, rotate(own_middle, (cos, sin)))
        aligned = rotate(minus(points, centroid), (cos, -sin))
        agreement = 1 / (1 + squared(minus(aligned, rest)) / _LEEWAY**2)
        return Placement(jnp.stack(centroid, -1), (cos, sin), aligned, agreement)

    zeros = jnp.zeros_like(confidence[0])
    origin = jnp.stack([zeros] * len(points), -1)
    start = Placement(origin, (zeros, zeros), list(points), jnp.ones_like(confidence))
    return jax.lax.fori_loop(0, _PASSES, improve, start)


def guess_placement(energy: Energy, beliefs: Beliefs, batch: Batch) -> Mapping[str, PyTree]:
    """Each frame's heading, centroid and pose, since no method would recover from a heading that is wrong.

    No state is chosen yet: it would explain the tracker's mistakes as movement, and keep to that. Each counts by
    its variances instead, or the stiffest would smooth the first poses and centroids flat.
    """
    skeleton = beliefs["skeleton"].value
    centroids = energy.locals["centroid"]
    poses = energy.locals["latent"]
    assert isinstance(centroids, LatentChain)
    assert isinstance(poses, BandedChain)
    points, confidence = skeleton.measure(batch)
    placed = place(points, confidence, skeleton.shape)
    believed = (confidence > 0) & (placed.agreement > _BELIEVED)
    change = jnp.where(believed, jnp.stack(minus(placed.aligned, skeleton.rest)), 0)
    inverse = jnp.linalg.pinv(skeleton.loadings.reshape(-1, poses.size)).reshape(-1, *skeleton.shape.shape)
    pose = jnp.einsum("mpd,dpbt->btm", inverse, change)
    variances = jnp.exp(-2 * beliefs["dynamics"].statistics[3] / poses.size)
    variances /= beliefs["travel"].statistics[1]
    states = energy.locals["states"].start(batch)
    shares = (variances / variances.mean()).astype(batch.dtype)
    return {
        "states": states._replace(states=states.states * shares),
        "heading": placed.heading,
        "centroid": centroids.statistics(placed.centroid, batch),
        "latent": poses.statistics(pose),
    }


def frozen(points: np.ndarray) -> np.ndarray:
    """Which of the points (T, P, D), in body lengths, repeat their last position exactly while the body moves.

    A tracker, or the filling of its gaps, has held them in place. Such a point stays near the body for long, so no
    test of its distance tells it from a posture.
    """
    repeats = np.zeros_like(points[..., 0], bool)
    repeats[1:] = np.all(points[1:] == points[:-1], -1)
    held = np.zeros_like(repeats)
    if not repeats.any():
        return held
    for keypoint, own in enumerate(repeats.T):
        edges = np.flatnonzero(np.diff(own, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in edges[edges[:, 1] - edges[:, 0] >= _LEAST_FROZEN_FRAMES]:
            held[start:stop, keypoint] = _travels(points[start:stop])
    return held


def _travels(points: np.ndarray) -> bool:
    """Whether in some frame of the points (T, P, D), their median distance from their mean places is far."""
    seen = ~np.isnan(points)
    means = points.sum(0, where=seen) / np.maximum(seen.sum(0), 1)
    away = np.linalg.norm(points - means, axis=-1)
    # The median is slow, and matters only where exactly half of the points are far.
    lead = np.sum(away > _LEAST_TRAVEL, 1) - np.sum(away <= _LEAST_TRAVEL, 1)
    return bool(lead.max() > 0 or any(np.nanmedian(each) > _LEAST_TRAVEL for each in away[lead == 0]))
