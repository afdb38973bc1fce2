"""Answers for chains over discrete states that share no code with the library, in NumPy and float64."""

import itertools

import numpy as np
import pytest
from scipy.special import entr, logsumexp
from scipy.stats import chisquare

from conjugax.chains import native

needs_kernels = pytest.mark.skipif(not native.available(), reason="the C++ kernels are not in use")
NATIVE = pytest.param("native", marks=needs_kernels)


def steps_of(transition, frames):
    transition = np.asarray(transition, float)
    return transition[: frames - 1] if transition.ndim == 3 else np.tile(transition, (frames - 1, 1, 1))


def score(initial, transition, evidence, path):
    """The unnormalised log probability of a path, or of each in a stack."""
    path, t = np.asarray(path), np.arange(len(evidence))
    pairs = steps_of(transition, len(t))[t[:-1], path[..., :-1], path[..., 1:]]
    return initial[path[..., 0]] + pairs.sum(-1) + np.asarray(evidence, float)[t, path].sum(-1)


class Enumeration:
    """A distribution over paths, written out in full from `score_of(path)`."""

    def __init__(self, frames, states, score_of):
        self.paths = np.array(list(itertools.product(range(states), repeat=frames)))
        scores = np.array([score_of(path) for path in self.paths])
        self.log_normalizer = logsumexp(scores)
        self.log_probs = scores - self.log_normalizer
        self.probs = np.exp(self.log_probs)
        one_hot = np.eye(states)[self.paths]
        self.marginals = np.einsum("n,ntk->tk", self.probs, one_hot)
        self.pairs = np.einsum("n,nti,ntj->tij", self.probs, one_hot[:, :-1], one_hot[:, 1:])
        self.entropy = entr(self.probs).sum()
        self.mode = self.paths[scores.argmax()]

    def assert_drawn(self, draws):
        """No draw is impossible, and their frequencies pass a chi-squared test, with rare paths pooled."""
        frames, states = self.marginals.shape
        seen = np.bincount(np.ravel_multi_index(draws.T, (states,) * frames), minlength=len(self.paths))
        assert not seen[self.probs == 0].any()
        expected = self.probs * len(draws)
        bins = np.where(
            expected >= 10, np.arange(len(seen)), np.argmin(np.where(expected >= 10, expected, np.inf))
        )
        used = np.unique(bins)
        assert len(used) > 1
        assert chisquare(np.bincount(bins, seen)[used], np.bincount(bins, expected)[used]).pvalue > 1e-4


def enumerate_markov(initial, transition, evidence):
    return Enumeration(*evidence.shape, lambda path: score(initial, transition, evidence, path))


def forward_backward(initial, transition, evidence):
    """The textbook recursions in log space: (log normaliser, filtered, marginals, pairs, best score)."""
    evidence, steps = np.asarray(evidence, float), steps_of(transition, len(evidence))
    alpha, beta = np.empty_like(evidence), np.zeros_like(evidence)
    alpha[0] = best = initial + evidence[0]
    for t, step in enumerate(steps):
        alpha[t + 1] = np.logaddexp.reduce(alpha[t][:, None] + step, 0) + evidence[t + 1]
        best = (best[:, None] + step).max(0) + evidence[t + 1]
    for t in reversed(range(len(steps))):
        beta[t] = np.logaddexp.reduce(steps[t] + evidence[t + 1] + beta[t + 1], 1)
    total = logsumexp(alpha[-1])
    pairs = np.exp(alpha[:-1, :, None] + steps + (evidence + beta)[1:, None, :] - total)
    filtered = np.exp(alpha - logsumexp(alpha, 1, keepdims=True))
    return total, filtered, np.exp(alpha + beta - total), pairs, best.max()


def visits_of(path):
    return [(state, len(list(frames))) for state, frames in itertools.groupby(path)]


def enumerate_semi_markov(initial, transition, duration, evidence):
    def score_of(path):
        visits = visits_of(path)
        if max(frames for _, frames in visits) > duration.shape[1]:
            return -np.inf
        total = initial[path[0]] + evidence[np.arange(len(path)), path].sum()
        for (state, frames), (following, _) in itertools.pairwise(visits):
            total += duration[state, frames - 1] + transition[state, following]
        state, frames = visits[-1]
        return total + logsumexp(duration[state, frames - 1 :])

    return Enumeration(*evidence.shape, score_of)


def central_difference(function, point, direction, step=1e-5):
    ahead, behind = (
        function([p + s * d for p, d in zip(point, direction, strict=True)]) for s in (step, -step)
    )
    return (np.asarray(ahead) - np.asarray(behind)) / (2 * step)
