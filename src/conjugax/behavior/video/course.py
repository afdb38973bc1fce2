"""The animal's course through a whole video: when it is there, which way it faces, and how it measures.

No model is trained beforehand to find the head. A two-state chain chooses, for each frame, between the body's axis
and its opposite. Turning is costly, and an animal mostly travels head first. The frames in which it travels then
teach a linear classifier what its front looks like, which carries the choice through the times when it is still.
"""

import array
import dataclasses

import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from conjugax.behavior.video.occlusion import partly_hidden
from conjugax.behavior.video.scene import AbstractScene, NoAnimalError, Sighting
from conjugax.behavior.video.shapes import shrunk
from conjugax.chains import DiscreteChain
from conjugax.io.timeline import Timeline

_GLIMPSE = 0.1  # of what counts as a hand
_APPROACH = 0.5  # the seconds that a hand takes to come or go
_CELLS = 16  # a side, in the picture that the classifier sees
_WALK = 0.7  # body lengths a second
_JOLT = 0.07  # the seconds within which a reversal of travel may hide a turn
_UNSEEN = 0.2  # the seconds out of view after which the animal may well have turned
_BELIEF = 3  # the seconds of travel that outweigh the belief that it narrows towards its head
_ELONGATED = 0.5  # an elongation from which the axis is sure
_TAPERED = 0.15  # a skewness from which the narrow end is clear
# As log probabilities: the cost of an about-turn between two frames, and the most that a second of each clue gives.
_ABOUT_TURN = 80
_TRAVEL = 30
_TAPER = 10
_LOOKS = 60
_ROUNDS = 2


@dataclasses.dataclass(frozen=True, eq=False)
class Course:
    """Arrays with a row for each frame, in the video's pixels, as in `Crops`.

    Attributes:
        hand: Whether a hand is in view.
        hidden: Whether only a part of the animal shows.
        turned: Whether the follower's crop faces backwards.
        level: The mean of the crop's values over the body.
    """

    present: np.ndarray
    hand: np.ndarray
    hidden: np.ndarray
    turned: np.ndarray
    centroid: np.ndarray
    heading: np.ndarray
    level: np.ndarray
    scalars: dict[str, np.ndarray]


class Log:
    """What the follower saw, in about 250 bytes a frame."""

    def __init__(self) -> None:
        self._intrusions = array.array("f")
        self._measures = array.array("d")
        self._looks = array.array("f")

    def __len__(self) -> int:
        return len(self._intrusions)

    def add(self, sighting: Sighting | None, intrusion: float) -> None:
        """Records what `Follower.see` gave for the next frame."""
        if sighting is not None:
            shape = sighting.shape
            self._measures.extend((len(self), shape.centre.real, shape.centre.imag, sighting.axis))
            self._measures.extend((abs(shape.elongation), shape.length, shape.width, shape.area))
            self._measures.extend((sighting.level, _taper(sighting.crop)))
            self._looks.frombytes(looks(sighting.surroundings).tobytes())
        self._intrusions.append(intrusion)

    def course(self, scene: AbstractScene, fps: float, times: np.ndarray | None = None) -> Course:
        """Settles which frames have the animal, and which way it faces. `times` are the frames' own, if known."""
        intrusions = np.asarray(self._intrusions)
        measures = np.asarray(self._measures).reshape(-1, 10)
        hand = ndimage.binary_dilation(
            intrusions >= 1, iterations=max(1, round(_APPROACH * fps)), mask=intrusions > _GLIMPSE
        )
        seen = measures[:, 0].astype(int)
        hidden = np.zeros(len(self), bool)
        hidden[seen] = _hidden(measures, scene, fps)
        # A lone frame has no speed, and is seldom the animal.
        present = ndimage.binary_opening(np.isin(np.arange(len(self)), seen) & ~hand & ~hidden, np.ones(2))
        if not present.any():
            raise NoAnimalError("it is never in view by itself for two frames running")
        kept = present[seen]
        rows = np.flatnonzero(present)
        moments = _moments(len(self), fps, times)[rows]
        _, x, y, axis, elongation, length, width, area, level, tapers = measures[kept].T
        appearance = np.asarray(self._looks).reshape(len(seen), -1)[kept]
        runs = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows) > 1) + 1)
        velocities = [np.gradient(x[run] + 1j * y[run], moments[run]) for run in runs]
        steps = np.concatenate(velocities)
        drift = np.concatenate([ndimage.gaussian_filter1d(each, 0.07 * fps) for each in velocities])
        turned = _backwards(
            moments, drift * fps / scene.body.length, axis, elongation, tapers, appearance, fps
        )

        def spread(values: np.ndarray) -> np.ndarray:
            everywhere = np.full((len(self), *values.shape[1:]), np.nan, np.float32)
            everywhere[present] = values
            return everywhere

        scale = scene.shrink
        sizes = {"length": length, "width": width, "area": area * scale, "speed": np.abs(steps)}
        return Course(
            present=present,
            hand=hand,
            hidden=hidden,
            turned=spread(turned) == 1,
            centroid=spread((np.stack([x, y], -1) + 0.5) * scale - 0.5),
            heading=spread(np.angle(np.exp(1j * (np.where(turned, axis + np.pi, axis))))),
            level=spread(level),
            scalars={name: spread(values * scale) for name, values in sizes.items()},
        )


def _hidden(measures: np.ndarray, scene: AbstractScene, fps: float) -> np.ndarray:
    """`partly_hidden`, for the rows of a `Log`."""
    frames, x, y, axis, _, length, width, area, *_ = measures.T
    places = np.stack([x, y], 1)
    along = np.stack([np.cos(axis), np.sin(axis)], 1)
    reach = np.hypot(length[:, None] * along, width[:, None] * along[:, ::-1]) / 2
    at_edge = (places - reach < 0.5) | (places + reach > np.array(scene.background.shape[::-1]) - 1.5)
    return partly_hidden(frames, places / scene.body.length, area, at_edge.any(1), fps)


def _moments(count: int, fps: float, times: np.ndarray | None) -> np.ndarray:
    """When each frame was taken, in units of 1 / fps: with its gaps and changes of rate, but without jitter."""
    if times is None:
        return np.arange(count)
    timeline = Timeline.of(times)
    return timeline.pace()[timeline.recorded]


def looks(picture: np.ndarray) -> np.ndarray:
    """What differs between a crop's two ends, in a vector that changes sign when the crop is turned about."""
    cells = shrunk(picture, len(picture) // _CELLS)
    half = _CELLS // 2
    folded = cells[half:] + cells[half - 1 :: -1]
    return (folded[: half // 2 + 1, half:] - folded[: half // 2 + 1, half - 1 :: -1]).ravel()


def _taper(crop: np.ndarray) -> float:
    """The skewness of a crop along its axis, which is positive if it narrows or falls away to the right."""
    mass = crop.sum(0) / max(crop.sum(), 1)
    offsets = np.arange(len(mass)) - mass @ np.arange(len(mass))
    return float(mass @ offsets**3 / max(mass @ offsets**2, 1) ** 1.5)


def _backwards(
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
        times: (N,) when each was taken, in units of 1 / `fps`.
        velocity: (N,) complex, in body lengths a second.
        axis: (N,) radians.
        elongation: (N,) from 0 for a disc to 1 for a line.
        tapers: (N,) from `_taper`.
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
        support = np.maximum(ndimage.uniform_filter1d(signs * travel, max(1, round(fps))), 0) + 1e-3
        guess = _classified(appearance, signs, support)
        # The better that looks tell the ends apart, the less travel counts, since an animal may also back away.
        doubt = 1 - np.average(signs * guess, weights=support)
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
