"""How the light in one frame differs from the background's: by a gain and an offset, both smooth."""

import numpy as np
from numpy.polynomial.legendre import legvander

from conjugax.behavior.video.shapes import Window

_POINTS, _DEGREE, _ROUNDS = 24, 2, 3
_EVERYWHERE = (slice(None), slice(None))


class Lighting:
    """Fits the change on a sparse grid of pixels, leaving out those that an animal or a hand has covered."""

    def __init__(self, background: np.ndarray) -> None:
        self._background = background
        self._down, self._across = (
            legvander(np.linspace(-1, 1, side), _DEGREE).astype(np.float32) for side in background.shape
        )
        rows, columns = (np.linspace(0, side - 1, _POINTS).astype(int) for side in background.shape)
        self._grid = np.ix_(rows, columns)
        self._usual = background[self._grid].ravel()
        self._unit = float(np.abs(self._usual).mean()) or 1
        surfaces = np.kron(self._down[rows], self._across[columns])
        self._design = np.hstack([self._usual[:, None] / self._unit * surfaces, surfaces]).astype(float)
        # On a plain background a gain and an offset are the same, and this shares the change between them.
        self._ridge = 1e-3 * np.eye(self._design.shape[1])

    def fit(self, frame: np.ndarray) -> np.ndarray:
        change = frame[self._grid].ravel() - self._usual
        errors = np.abs(change - _middle(change))
        for _ in range(_ROUNDS):
            kept = errors <= 4 * _middle(errors)
            design = self._design[kept]
            weights = np.linalg.solve(design.T @ design + self._ridge, design.T @ change[kept])
            errors = np.abs(change - self._design @ weights)
        return weights.astype(np.float32)

    def background(self, weights: np.ndarray, window: Window = _EVERYWHERE) -> np.ndarray:
        """The background under that light."""
        gain, offset = self._down[window[0]] @ weights.reshape(2, _DEGREE + 1, -1) @ self._across[window[1]].T
        return self._background[window] * (1 + gain / self._unit) + offset


def _middle(values: np.ndarray) -> float:
    return np.partition(values, len(values) // 2)[len(values) // 2]
