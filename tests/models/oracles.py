"""Simulations and plain NumPy inference that the models are held to."""

import numpy as np
from scipy.special import logsumexp

MEANS = np.array([[0.0, 0.0], [8.0, 0.0], [0.0, 8.0]])


def sticky_states(frames, count=3, seed=0):
    """Bouts of 10 to 60 frames, in which every state has its turn."""
    rng = np.random.default_rng(seed)
    return np.repeat(np.cumsum(rng.integers(1, count, frames)) % count, rng.integers(10, 60, frames))[:frames]


def separated(frames=1000, seed=0):
    """Frames of three well-separated sticky states, and the states."""
    states = sticky_states(frames, seed=seed)
    return MEANS[states] + np.random.default_rng(seed + 1).standard_normal((frames, 2)), states


def forward(initial, transition, evidence):
    """The log likelihood, and each frame's state probabilities given the frames before it."""
    predicted, total = [np.asarray(initial)], 0.0
    for row in evidence:
        with np.errstate(divide="ignore"):
            joint = np.log(predicted[-1]) + row
        total += (step := logsumexp(joint))
        predicted.append(np.exp(joint - step) @ transition)
    return total, np.array(predicted[:-1])
