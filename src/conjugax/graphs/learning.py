"""Maximum likelihood. At the optimum, each table's expected counts given the data equal those of the model."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from conjugax.errors import ConjugaxWarning
from conjugax.graphs.exact import Exact
from conjugax.graphs.tables import UNKNOWN, Tables, log_weights

_GAIN = 1e-9  # nats a row, at which EM stops
_MISMATCH = 1e-5  # between a marginal of the model and of the data, beyond which a fit has not converged
_JITTER = 0.1


class Sample(NamedTuple):
    """Data, scaled to a total weight of one.

    Attributes:
        counts: for each table, those of the complete and the imaginary rows.
        partial: the different rows that lack something, and `weights` their shares.
    """

    counts: list[np.ndarray]
    partial: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, tables: Tables, rows: np.ndarray, smoothing: float) -> "Sample":
        lacking = np.any(rows == UNKNOWN, 1)
        total = len(rows) + smoothing
        complete = rows[~lacking].T
        counts = []
        for scope, log in zip(tables.scopes, tables.logs, strict=True):
            seen = np.bincount(
                np.ravel_multi_index(tuple(complete[list(scope)]), log.shape), minlength=log.size
            )
            counts.append((seen.reshape(log.shape) + smoothing / log.size) / total)
        partial, repeats = np.unique(rows[lacking], axis=0, return_counts=True)
        return cls(counts, partial, repeats / total)


def fit_directed(sample: Sample, exact: Callable[[], Exact], iterations: int, seed: int) -> list[np.ndarray]:
    """Conditional tables: normalised counts, by EM if rows are partial. Complete rows need no plan."""
    if not len(sample.partial):
        return list(map(_normalized, sample.counts))
    tables = list(map(_normalized, _jittered(exact().tables.logs, seed)))
    before = -np.inf
    for _ in range(iterations):
        counts, score = _expect(
            sample, exact(), list(map(log_weights, tables)), sample.partial, sample.weights
        )
        tables = list(map(_normalized, counts))
        if score - before < _GAIN:
            return tables
        before = score
    _warn_unfinished(iterations)
    return tables


def fit_undirected(sample: Sample, exact: Exact, iterations: int, seed: int) -> list[np.ndarray]:
    """Log tables, by L-BFGS. With complete rows the problem is concave, and what was never seen is forbidden."""
    if len(sample.partial):
        start = [np.log(table / table.max()) for table in _jittered(exact.tables.logs, seed)]
    else:
        start = [np.where(count > 0, 0.0, -np.inf) for count in sample.counts]
    flat = _joined(start)
    free = np.isfinite(flat)
    ends = list(itertools.accumulate(table.size for table in start))
    # −log Z is the term of one more row, in which nothing is observed, with a weight of −1.
    rows = np.vstack([sample.partial, np.full(len(exact.tables.sizes), UNKNOWN)])
    weights = np.append(sample.weights, -1)

    def tables(point: np.ndarray) -> list[np.ndarray]:
        whole = flat.copy()
        whole[free] = point
        return [
            part.reshape(like.shape) for part, like in zip(np.split(whole, ends[:-1]), start, strict=True)
        ]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        gradient, score = _expect(sample, exact, tables(point), rows, weights)
        return -score, -_joined(gradient)[free]

    options = {"maxiter": iterations, "maxcor": 30, "ftol": 0, "gtol": _MISMATCH / 1000}
    result = scipy.optimize.minimize(loss, flat[free], jac=True, method="L-BFGS-B", options=options)
    if np.abs(result.jac).max() > _MISMATCH:
        _warn_unfinished(result.nit)
    return tables(result.x)


def _expect(
    sample: Sample, exact: Exact, logs: Sequence[np.ndarray], rows: np.ndarray, weights: np.ndarray
) -> tuple[list[np.ndarray], float]:
    """The counts and the log weight of the complete rows, plus those expected of `rows`."""
    expected, totals = exact.expect(logs, rows, weights)
    counts = _joined(sample.counts)
    score = counts[counts > 0] @ _joined(logs)[counts > 0] + weights @ totals
    return list(map(np.add, sample.counts, expected)), float(score)


def _jittered(logs: Sequence[np.ndarray], seed: int) -> list[np.ndarray]:
    """Positive weights near the given ones, under which any row is possible and no two hidden states are alike."""
    rng = np.random.default_rng(seed)
    weights = [scipy.special.softmax(np.nan_to_num(log)) for log in logs]
    return [table + _JITTER * rng.exponential(1 / table.size, table.shape) for table in weights]


def _normalized(counts: np.ndarray) -> np.ndarray:
    """Rows that sum to one. The data say nothing about a row with no counts, which becomes uniform."""
    counts = np.where(counts.any(-1, keepdims=True), counts, 1)
    return counts / counts.sum(-1, keepdims=True)


def _joined(tables: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([table.ravel() for table in tables])


def _warn_unfinished(iterations: int) -> None:
    message = f"The fit had not converged after {iterations} iterations; raise `iterations` or `smoothing`."
    warnings.warn(message, ConjugaxWarning, stacklevel=5)
