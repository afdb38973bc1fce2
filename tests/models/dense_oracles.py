"""Plain NumPy inference on one dense chain, which each structured model can be written as."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.stats


class Exact(NamedTuple):
    log_likelihood: float
    predicted: np.ndarray
    smoothed: np.ndarray


def smooth(initial, transition, evidence):
    """Forward-backward, for one transition matrix or one for each step, and log evidence (T, K)."""
    steps = np.broadcast_to(transition, (len(evidence) - 1, len(initial), len(initial)))
    weights = np.exp(evidence - evidence.max(1, keepdims=True))
    predicted, later = [initial], [np.ones(len(initial))]
    for weight, step in zip(weights, steps, strict=False):
        predicted.append((predicted[-1] * weight / (predicted[-1] @ weight)) @ step)
    for weight, step in zip(weights[::-1], steps[::-1], strict=False):
        later.append(step @ (later[-1] * weight / (later[-1] @ weight)))
    joint = predicted * weights * later[::-1]
    total = np.log(np.sum(predicted * weights, 1)).sum() + evidence.max(1).sum()
    return Exact(total, np.array(predicted), joint / joint.sum(1, keepdims=True))


def every_path(count, frames):
    return np.array(list(itertools.product(range(count), repeat=frames)))


def gaussian_evidence(y, means, covariance):
    """The log density of each frame's observed cells under each mean."""
    evidence = np.zeros((len(y), len(means)))
    for row, frame in zip(evidence, y, strict=True):
        if (seen := ~np.isnan(frame)).any():
            row[:] = scipy.stats.multivariate_normal(frame[seen], covariance[seen][:, seen]).logpdf(
                means[:, seen]
            )
    return evidence


def ragged(y, gaps=True):
    """Three sequences cut from `y`, the first with missing cells."""
    data = [np.array(part, float) for part in np.split(y[:48], [40, 47])]
    if gaps:
        data[0].reshape(40, -1)[[3, 17], [0, -1]] = data[0][10:12] = np.nan
    return data


def markov_path(rng, frames, count, stay):
    return np.cumsum((rng.random(frames) > stay) * rng.integers(1, count, frames)) % count


def aligned(labels, truth):
    """The fitted state that stands for each true one, and the share of frames on which they then agree."""
    overlap = np.zeros((truth.max() + 1, max(truth.max(), labels.max()) + 1))
    np.add.at(overlap, (truth, labels), 1)
    order = scipy.optimize.linear_sum_assignment(overlap, maximize=True)[1]
    return order, np.mean(order[truth] == labels)


def never_falls(fitted):
    return len(fitted.history) > 2 and np.diff(fitted.history).min() > -1e-9 * abs(fitted.history[-1])
