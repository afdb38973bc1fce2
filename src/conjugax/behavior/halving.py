"""Dividing a continuum of points into groups, with no random start (Boley 1998)."""

import numpy as np

from conjugax.models.init.arrays import principal_axes

# Steps of k-means after the halving. A few settle the borders; many drift to an optimum that depends on the sample.
_REFINEMENTS = 3


def divide(points: np.ndarray, count: int) -> np.ndarray:
    """The centres of up to `count` groups of points (N, D), by principal direction divisive partitioning."""
    groups = [points]
    cuts = [_best_cut(points)]
    while len(groups) < count:
        widest = int(np.argmax([spread for spread, _ in cuts]))
        spread, side = cuts[widest]
        if spread == 0:
            break
        halves = [groups[widest][side], groups[widest][~side]]
        groups[widest : widest + 1] = halves
        cuts[widest : widest + 1] = map(_best_cut, halves)

    centres = np.stack([group.mean(0) for group in groups])
    for _ in range(_REFINEMENTS):
        nearest = np.argmin(squared_distances(points, centres), 1)
        centres = np.stack([points[nearest == state].mean(0) for state in np.unique(nearest)])
    return centres


def _best_cut(points: np.ndarray) -> tuple[float, np.ndarray]:
    """The sum of squares along the points' principal axis, and on which side of their mean each one lies."""
    centred = points - points.mean(0)
    spreads, axes = principal_axes(centred.T @ centred)
    side = centred @ axes[:, 0] > 0
    return (float(spreads[0]) if 0 < side.sum() < len(side) else 0.0), side


def squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Of each point (N, D) from each centre (K, D), over the cells that are known."""
    known = ~np.isnan(points)
    points = np.where(known, points, 0)
    squares = np.einsum("nd,nd->n", points, points)
    # As one product, since each pass over an (N, K) array takes as long as the whole of that.
    weights = np.column_stack([np.ones(len(centres)), -2 * centres, centres**2])
    return np.column_stack([squares, points, known]) @ weights.T
