"""Which end of the body is the head, with no model trained beforehand.

A two-state chain chooses, for each frame, between the body's axis and its opposite. Turning is costly, and an
animal mostly travels head first. The frames in which it travels then teach a linear classifier what this animal's
front looks like, which carries the choice through the times when it is still.
"""

import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from conjugax.behavior.video.shapes import shrunk
from conjugax.chains import DiscreteChain

_CELLS = 16  # a side, in the picture that the classifier sees
_WALK = 0.7  # body lengths a second
_JOLT, _UNSEEN, _BELIEF = 0.07, 0.2, 3  # seconds
_ELONGATED, _TAPERED = 0.5, 0.15
# In nats: the cost of an about-turn between two frames; and the most evidence that a second can give.
_ABOUT_TURN = 80
_TRAVEL, _TAPER, _LOOKS = 30, 10, 60
_ROUNDS = 2


def looks(picture: np.ndarray) -> np.ndarray:
    """What differs between a crop's two ends, in a vector that changes sign when the crop is turned about."""
    cells = shrunk(picture, len(picture) // _CELLS)
    half = _CELLS // 2
    folded = cells[half:] + cells[half - 1 :: -1]
    return (folded[: half // 2 + 1, half:] - folded[: half // 2 + 1, half - 1 :: -1]).ravel()


def taper(crop: np.ndarray) -> float:
    """The skewness of a crop along its axis, which is positive if it narrows or falls away to the right."""
    mass = crop.sum(0) / max(crop.sum(), 1)
    offsets = np.arange(len(mass)) - mass @ np.arange(len(mass))
    return float(mass @ offsets**3 / max(mass @ offsets**2, 1) ** 1.5)


def backwards(
    times: np.ndarray,
    velocity: np.ndarray,
    axis: np.ndarray,
    elongation: np.ndarray,
    tapers: np.ndarray,
    appearance: np.ndarray,
    fps: float,
) -> np.ndarray:
    """Whether the axis points at the tail, in each of the N frames that show the animal.

    Args:
        times: (N,) the frames' numbers.
        velocity: (N,) complex, in body lengths a second.
        axis: (N,) radians.
        elongation: (N,) from 0 for a disc to 1 for a line.
        tapers: (N,) from `taper`.
        appearance: (N, F) from `looks`.
    """
    hold = _holds(times, velocity, axis, elongation, fps)
    forward = (velocity * np.exp(-1j * axis)).real / _WALK
    travel = np.tanh(forward * np.abs(forward))
    shape = np.tanh(tapers / _TAPERED)
    # A rodent narrows towards its head, but a few seconds of travel can show that this animal does not.
    shape *= np.tanh(1 + travel @ shape / (_BELIEF * fps))
    signs = _best_signs((_TRAVEL * travel + _TAPER * shape) / fps, hold)
    for _ in range(_ROUNDS):
        # Learn from where the choice is borne out by travel, so that a long mistake at rest cannot teach itself.
        trust = np.maximum(ndimage.uniform_filter1d(signs * travel, max(1, round(fps))), 0) + 1e-3
        guess = _classified(appearance, signs, trust)
        # The better that looks tell the ends apart, the less travel counts, since an animal may also back away.
        doubt = 1 - np.average(signs * guess, weights=trust)
        signs = _best_signs((doubt * _TRAVEL * travel + _LOOKS * guess) / fps, hold)
    return signs < 0


def _holds(
    times: np.ndarray, velocity: np.ndarray, axis: np.ndarray, elongation: np.ndarray, fps: float
) -> np.ndarray:
    """How firmly each frame's choice binds the next one's. It is negative if the axis has swapped its ends."""
    sureness = np.minimum(elongation / _ELONGATED, 1)
    hold = _ABOUT_TURN / 2 * np.cos(np.diff(axis)) ** 3 * np.minimum(sureness[1:], sureness[:-1]) ** 2
    # The animal may have turned while it was unseen; or too fast to see, if its travel reverses at speed.
    lag = round(_JOLT * fps)
    padded = np.pad(velocity, lag, "edge") / _WALK
    reversal = np.maximum(-(padded[: len(hold)] * padded[2 * lag + 1 :].conj()).real, 0)
    return hold * np.exp(-(np.diff(times) - 1) / (_UNSEEN * fps) - reversal)


def _classified(features: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted ridge regression's prediction of the signs, from −1 to 1."""
    weighted = features.T * weights.astype(np.float32)
    gram = (weighted @ features).astype(float)
    ridge = 0.3 * np.trace(gram) / len(gram) + 1e-9
    return np.clip(features @ np.linalg.solve(gram + ridge * np.eye(len(gram)), weighted @ signs), -1, 1)


def _best_signs(evidence: np.ndarray, hold: np.ndarray) -> np.ndarray:
    """The signs s that maximise Σ evidence[t] s[t] / 2 + Σ hold[t] s[t] s[t + 1]."""
    signs = np.array([1, -1], np.float32)
    transition = hold.astype(np.float32)[:, None, None] * np.outer(signs, signs)
    potentials = np.zeros(2, np.float32), transition, np.outer(evidence / 2, signs).astype(np.float32)
    return signs[np.asarray(DiscreteChain(*map(jnp.asarray, potentials)).mode())]
