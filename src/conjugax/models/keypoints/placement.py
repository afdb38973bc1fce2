"""Laying a shape on each frame's points, whatever a few of them say, and the guess that follows from that."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.banded_chain import BandedChain
from conjugax.energy.belief import Beliefs
from conjugax.energy.energy import Energy
from conjugax.energy.headings import Direction
from conjugax.energy.keypoints import Points, overlaps, turned
from conjugax.energy.latent_chain import LatentChain

_PASSES = 6
_LEEWAY = 0.25  # how far a point may stray from the shape before it counts for half, in body lengths
_BELIEVED = 0.2  # the agreement of a point that strays twice as far


class Placement(NamedTuple):
    centroid: Float[Array, "batch time D"]
    heading: Direction
    aligned: Points  # the points as seen from the animal
    agreement: Float[Array, "batch time P"]  # 1 for a point that is where the shape has it, and 0 far from it


@jax.jit
def place(points: Points, confidence: Float[Array, "batch time P"], shape: Float[Array, "P D"]) -> Placement:
    """Procrustes analysis, reweighted for Cauchy errors. Lengths are in body lengths."""

    def improve(_: Array, last: Placement) -> Placement:
        weights = confidence * last.agreement
        weights /= jnp.maximum(weights.sum(-1, keepdims=True), jnp.finfo(weights.dtype).tiny)
        middle, own_middle = jnp.sum(weights[..., None] * points, 2), weights @ shape
        offsets = points - middle[:, :, None]
        along, across = (jnp.sum(weights * part, -1) for part in overlaps(shape, offsets))
        angle = jnp.arctan2(across, along)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        aligned = turned(offsets, (cos, -sin)) + own_middle[:, :, None]
        centroid = middle - turned(own_middle[:, :, None], (cos, sin))[:, :, 0]
        agreement = 1 / (1 + jnp.sum((aligned - shape) ** 2, -1) / _LEEWAY**2)
        return Placement(centroid, (cos, sin), aligned, agreement)

    start = Placement(points[:, :, 0], (points[:, :, 0, 0],) * 2, points, jnp.ones_like(confidence))
    return jax.lax.fori_loop(0, _PASSES, improve, start)


def guess_placement(energy: Energy, beliefs: Beliefs, batch: Batch) -> Mapping[str, PyTree]:
    """Each frame's heading, centroid and pose, since no method would recover from a heading that is wrong.

    The states stay neutral. Chosen now, they would explain the tracker's mistakes as movement, and keep to that.
    """
    skeleton, centroids, poses = beliefs["skeleton"].value, energy.locals["centroid"], energy.locals["latent"]
    assert isinstance(centroids, LatentChain)
    assert isinstance(poses, BandedChain)
    points, confidence = skeleton.measure(batch)
    found = place(points, confidence, skeleton.shape)
    believed = (confidence > 0) & (found.agreement > _BELIEVED)
    change = jnp.where(believed[..., None], found.aligned - skeleton.shape, 0).reshape(*batch.shape, -1)
    pose = change @ jnp.linalg.pinv(skeleton.loadings.reshape(-1, poses.size)).T
    return {
        "heading": found.heading,
        "centroid": centroids.statistics(found.centroid, batch),
        "latent": poses.statistics(pose),
    }
