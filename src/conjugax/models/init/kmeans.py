"""k-means, for initialisation."""

import math

import numpy as np

_ITERATIONS = 12


def kmeans(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Labels from greedy k-means++ seeding and a few of Lloyd's iterations. A cluster may be empty."""
    points = (points - points.mean(0)).astype(np.float32)
    norms = np.einsum("nd,nd->n", points, points)
    centers = [points[rng.integers(len(points))]]
    nearest = np.sum((points - centers[0]) ** 2, 1, dtype=float)
    while len(centers) < count and nearest.sum() > 0:
        # A race draws in proportion to `nearest` and, unlike `rng.choice`, the same points if they are rounded.
        tried = np.argsort(-nearest / rng.exponential(size=len(points)))[: 2 + int(math.log(count))]
        options = np.clip(norms[tried, None] - 2 * points[tried] @ points.T + norms, 0, nearest)
        best = options.sum(1).argmin()
        centers, nearest = [*centers, points[tried[best]]], options[best]

    means = np.array(centers)
    for _ in range(_ITERATIONS):
        labels = np.argmin(np.sum(means**2, 1) - points @ (2 * means.T), 1)
        sums = np.stack([np.bincount(labels, column, len(means)) for column in points.T], 1)
        sizes = np.bincount(labels, minlength=len(means))[:, None]
        means = np.divide(sums, sizes, out=means, where=sizes > 0)
    return labels
