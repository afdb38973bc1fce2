"""The states of a switching LDS, from codes that are still bent.

Given bent codes, linear dynamics spend their states on the parts of one orbit, which a decoder could straighten into
one. Gradients never merge them. So the states are found by an autoregression that gains little from where the codes
are. It has several lags, which make a bent orbit nearly linear. Its states share their noise, whose size a bend
changes from place to place. And every switch costs log N nats, as a change point does under Schwarz's criterion.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import Array, Float, PyTree

from conjugax.chains import DiscreteChain
from conjugax.data.dataset import Dataset
from conjugax.models.init.arrays import kmeans, random_bouts, rank_by_size
from conjugax.models.init.guesses import by_piece
from conjugax.runtime.compiling import jit

_LAGS = 3  # position, velocity and acceleration
_WINDOW = 16  # frames, over which a first guess is the same
_ITERATIONS = 10  # of EM, from each guess and after each merge
_RIDGE = 1e-2  # frames' worth


class _Fit(NamedTuple):
    log_likelihood: float
    shares: Float[np.ndarray, "frames K"]
    switches: Float[np.ndarray, "K K"]


def find_movements(
    sample: Dataset, codes: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray | None:
    """Each frame's state, of at most so many and with the commonest first; or None if one state is enough."""
    model = _Autoregression(sample, codes, most)
    if model.count <= most * model.rows.shape[1]:
        return None
    fits = [max((model.fit(np.eye(most)[guess]) for guess in _guesses(codes, most, rng)), key=model.score)]
    while fits[-1].shares.shape[1] > 1:
        fits.append(model.fit(model.merged(fits[-1])))
    best = max(fits, key=model.score)
    labels = next(fit for fit in reversed(fits) if model.ties(fit, best)).shares.argmax(1)
    return rank_by_size(np.bincount(labels))[labels] if np.ptp(labels) else None


def _guesses(codes: np.ndarray, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """At random, by where the codes are, and by that and how fast they move."""
    places = np.nan_to_num(codes)
    speeds = np.abs(np.diff(places, axis=0, prepend=places[:1]))
    views = places, np.hstack([places, speeds / (speeds.std(0) + 1e-30)])
    clusters = [kmeans(scipy.ndimage.uniform_filter1d(view, _WINDOW, 0), count, rng) for view in views]
    return [random_bouts(len(codes), count, _WINDOW, rng), *clusters]


class _Autoregression:
    """That model on one sample. It is NumPy but for the chain, since the engine would take longer to compile."""

    def __init__(self, sample: Dataset, codes: np.ndarray, most: int) -> None:
        def lagged(path: np.ndarray) -> np.ndarray:
            padded = np.pad(path, ((_LAGS, 0), (0, 0)), constant_values=np.nan)
            return np.hstack(
                [np.ones((len(path), 1)), *(padded[lag : lag + len(path)] for lag in range(_LAGS + 1))]
            )

        rows = np.concatenate(list(map(lagged, by_piece(sample, codes))))
        self.whole = ~np.isnan(rows).any(1)
        self.rows = np.where(self.whole[:, None], rows, 0)  # the regressors, and then the code
        self.count = int(self.whole.sum())
        self.size = codes.shape[1]
        self.sample = sample
        self.most = most

    def score(self, fit: _Fit) -> float:
        """Each weight costs what it does in a fractional Bayes factor (O'Hagan 1995)."""
        regressors = self.rows.shape[1] - self.size
        weights = fit.shares.shape[1] * regressors * self.size
        return fit.log_likelihood - weights * math.log(self.count / regressors) / 2

    def ties(self, fit: _Fit, best: _Fit) -> bool:
        """Whether they score within two standard errors. The variance of a log likelihood ratio is twice its mean."""
        error = math.sqrt(2 * abs(best.log_likelihood - fit.log_likelihood))
        return self.score(best) - self.score(fit) <= 2 * error

    def fit(self, shares: np.ndarray) -> _Fit:
        for _ in range(_ITERATIONS):
            weights, scatters = self._regress(self._products(shares))
            root = np.linalg.cholesky(self._noise(scatters))
            errors = self.rows @ (weights @ np.linalg.inv(root).T)
            evidence = -np.sum(errors**2, -1).T / 2 - np.log(np.diag(root)).sum()
            fit = self._smooth(np.where(self.whole[:, None], evidence, 0))
            shares = fit.shares
        return fit

    def merged(self, fit: _Fit) -> np.ndarray:
        """The shares, with the two states joined that lose least by it."""
        products = self._products(fit.shares)
        _, scatters = self._regress(products)
        first, second = np.triu_indices(len(products), 1)
        excess = self._regress(products[first] + products[second])[1] - scatters[first] - scatters[second]
        losses = np.sum(excess * np.linalg.inv(self._noise(scatters)), (1, 2)) / 2
        pair = np.argmin(losses - math.log(self.count) * (fit.switches + fit.switches.T)[first, second])
        shares = fit.shares.copy()
        shares[:, first[pair]] += shares[:, second[pair]]
        return np.delete(shares, second[pair], 1)

    def _products(self, shares: np.ndarray) -> np.ndarray:
        return np.stack([(self.rows.T * share) @ self.rows for share in shares.T])

    def _regress(self, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each state, the matrix that takes a row to its error, and the scatter of its errors."""
        given = slice(-self.size)
        gram = products[:, given, given]
        slopes = np.linalg.solve(gram + _RIDGE * np.eye(gram.shape[1]), products[:, given, -self.size :])
        weights = np.concatenate([-slopes, np.tile(np.eye(self.size), (len(slopes), 1, 1))], 1)
        return weights, weights.mT @ products @ weights

    def _noise(self, scatters: np.ndarray) -> np.ndarray:
        return (scatters.sum(0) + _RIDGE * np.eye(self.size)) / self.count

    def _smooth(self, evidence: np.ndarray) -> _Fit:
        """States that have been merged away are forbidden, so that one compiled program serves."""
        used = evidence.shape[1]
        evidence = np.pad(evidence, ((0, 0), (0, self.most - used)), constant_values=-np.inf)
        transition = (np.eye(self.most) - 1) * math.log(self.count)
        padded = self.sample.pad(by_piece(self.sample, evidence))
        initial = np.full(self.most, -math.log(used))
        found = jax.device_get(
            [
                _moments(initial, transition, part, batch.lengths)
                for part, batch in zip(padded, self.sample, strict=True)
            ]
        )
        shares = np.concatenate(self.sample.unpad(each.marginals for each in found))
        switches = np.sum([each.transitions.sum(0) for each in found], 0)
        return _Fit(
            sum(each.log_normalizer.sum() for each in found), shares[:, :used], switches[:used, :used]
        )


@jit
def _moments(initial: Array, transition: Array, evidence: Array, lengths: Array) -> PyTree:
    return jax.vmap(lambda *own: DiscreteChain(initial, transition, *own).moments())(evidence, lengths)
