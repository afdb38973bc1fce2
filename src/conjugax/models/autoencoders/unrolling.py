"""Coordinates along a curved surface on which the frames lie, by landmark Isomap (de Silva and Tenenbaum 2003).

A linear model spends its spare dimensions on the bends of such a surface, and gradients hardly win them back.
"""

import numpy as np
import scipy
from jaxtyping import Float

from conjugax.models.init.arrays import principal_axes

Rows = Float[np.ndarray, "frames columns"]

_NEIGHBOURS = 10
# These two only bound the work.
_NODES = 2048
_LANDMARKS = 128
_ROUNDING = 1e-6  # of a variance, below which float32 frames say nothing


def unrolled(frames: Rows, most: int, rng: np.random.Generator) -> Rows | None:
    """Each frame's place on the surface, in at most `most` coordinates; or None if a flat one explains them as well.

    The number of coordinates is chosen as probabilistic PCA would choose it, with the variance along the surface in
    place of that along straight axes. The frames must be in their order in time, if they have one.
    """
    columns = frames.shape[1]
    most = min(most, columns)
    if len(frames) < 4 * _NEIGHBOURS * (most + 1) or (places := _isomap(frames, most, rng)) is None:
        return None
    flat = principal_axes(np.atleast_2d(np.cov(frames.T)))[0]
    best = max(_likelihood(flat[:size], flat[size:].sum(), columns) for size in range(1, most + 1))
    chosen = None
    for size in range(1, min(places.shape[1], columns - 1) + 1):
        own = places[:, :size]
        if (curved := _likelihood(own.var(0), _error(own, frames), columns)) > best:
            best = curved
            chosen = own
    return chosen


def _likelihood(variances: np.ndarray, error: float, columns: int) -> float:
    """Of a frame, less a constant, if it has these variances along a surface and this squared distance from it."""
    across = columns - len(variances)
    noise = error / max(across, 1)
    return -float(np.log(variances + _ROUNDING).sum() + across * np.log(max(noise, 0) + _ROUNDING)) / 2


def _isomap(frames: Rows, size: int, rng: np.random.Generator) -> Rows | None:
    """Points that are about as far apart as the frames are through their neighbours, if those join them all."""
    nodes = rng.permutation(len(frames))[:_NODES]
    lengths, neighbours = _nearest(frames, frames[nodes], _NEIGHBOURS + 1)
    graph = _sparse(lengths[nodes] + _ROUNDING, neighbours[nodes], len(nodes))
    paths = scipy.sparse.csgraph.dijkstra(graph, directed=False, indices=np.arange(len(nodes))[:_LANDMARKS]).T
    if np.isinf(paths).any():
        return None
    squares = np.full((len(frames), paths.shape[1]), np.inf)
    for length, neighbour in zip(lengths.T, neighbours.T, strict=True):
        squares = np.minimum(squares, (length[:, None] + paths[neighbour]) ** 2)

    # Classical scaling of the landmarks, from which the other frames are triangulated.
    among = paths[: paths.shape[1]] ** 2
    spreads, axes = principal_axes((among.mean(0) + among.mean(1)[:, None] - among.mean() - among) / 2, size)
    real = spreads > _ROUNDING * spreads[0]
    places = -squares @ (axes[:, real] / np.sqrt(spreads[real])) / 2
    return places - places.mean(0)


def _error(places: Rows, frames: Rows) -> float:
    """The mean squared distance of a frame from what its place predicts, by local linear regression.

    Each half of the frames is predicted from the other, since frames that are close in time share their noise.
    """
    halves = np.array_split(np.arange(len(frames)), 2)
    total = 0.0
    for known, asked in (halves, halves[::-1]):
        asked = asked[:: 1 + len(asked) // _NODES]
        count = min(_NEIGHBOURS * (places.shape[1] + 1), len(known))
        _, neighbours = _nearest(places[asked], places[known], count)
        offsets = places[known][neighbours] - places[asked, None]
        shares = np.linalg.pinv(np.concatenate([np.ones_like(offsets[..., :1]), offsets], -1))[:, 0]
        predicted = _sparse(shares, neighbours, len(known)) @ frames[known]
        total += np.sum((frames[asked] - predicted) ** 2) / len(asked)
    return total / 2


def _nearest(points: Rows, others: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances from each point to the nearest of the others, and their numbers."""
    norms = np.sum(others**2, 1)
    lengths = []
    numbers = []
    for part in np.array_split(points, 1 + len(points) // _NODES):
        squares = np.sum(part**2, 1)[:, None] - 2 * part @ others.T + norms
        numbers.append(np.argpartition(squares, count - 1, 1)[:, :count].copy())
        lengths.append(np.sqrt(np.take_along_axis(squares, numbers[-1], 1).clip(0)))
    return np.concatenate(lengths), np.concatenate(numbers)


def _sparse(entries: np.ndarray, columns: np.ndarray, width: int) -> scipy.sparse.csr_array:
    """A matrix with these entries in these columns of each row."""
    starts = np.arange(0, columns.size + 1, columns.shape[1])
    return scipy.sparse.csr_array((entries.ravel(), columns.ravel(), starts), (len(columns), width))
