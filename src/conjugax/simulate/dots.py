"""One-dimensional videos of a dot that bounces between two walls, after Johnson et al. (2016)."""

from collections.abc import Sequence

import numpy as np

from conjugax.errors import ModelError
from conjugax.runtime.settings import check_count, check_positive, check_seed

_WIDTH = 0.15  # the dot's deviation, where the walls are at ±1


def bouncing_dot(
    sequences: int = 512,
    frames: int = 50,
    pixels: int = 10,
    *,
    period: float = 13.07,
    noise: float = 0.06,
    seed: int = 0,
) -> list[np.ndarray]:
    """Simulates videos (frames, pixels) of a dot at one speed, each from a random place in its round trip.

    Args:
        sequences: How many videos.
        period: The frames in a round trip.
        noise: The deviation of each pixel, where the dot's brightness is 1. It leaves the paths as they are.
    """
    _check(sequences, frames, pixels, period, noise, seed)
    random = np.random.default_rng(seed)
    trips = random.uniform(size=(sequences, 1)) + np.arange(frames) / period
    return list(_filmed(trips, pixels, noise, random))


def switching_dots(
    sequences: int = 10,
    frames: int = 500,
    pixels: int = 15,
    *,
    speeds: Sequence[float] = (1.0, 1.9),
    period: float = 20.0,
    bout: float = 100.0,
    noise: float = 0.05,
    seed: int = 0,
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Simulates videos of a bouncing dot that changes speed. No single frame shows the speed, or the direction.

    Args:
        sequences: How many videos.
        speeds: That of each state.
        period: The frames in a round trip at a speed of 1.
        bout: A state lasts from a half to one and a half times this many frames.
        noise: As for `bouncing_dot`.

    Returns:
        The videos (frames, pixels), and for each the state that moved the dot into each frame.
    """
    _check(sequences, frames, pixels, period, noise, seed)
    check_positive("bout", bout)
    if len(speeds) < 2 or not np.isfinite(speeds).all():
        raise ModelError(f"speeds must be at least two finite numbers, not {speeds!r}.")
    random = np.random.default_rng(seed)
    states = np.stack([bouts(frames, len(speeds), bout, random) for _ in range(sequences)])
    trips = random.uniform(size=(sequences, 1)) + np.cumsum(np.take(speeds, states), 1) / period
    return list(_filmed(trips, pixels, noise, random)), list(states)


def bouts(frames: int, states: int, length: float, random: np.random.Generator) -> np.ndarray:
    """A path on which each visit lasts from a half to one and a half times `length`, and then any other begins."""
    ends = np.cumsum(length * random.uniform(0.5, 1.5, int(2 * frames / length) + 2))
    visits = (random.integers(states) + np.cumsum(random.integers(1, states, len(ends)))) % states
    return visits[np.searchsorted(ends, np.arange(frames))]


def _filmed(trips: np.ndarray, pixels: int, noise: float, random: np.random.Generator) -> np.ndarray:
    places = 4 * np.abs(trips % 1 - 0.5) - 1
    clean = np.exp(-(((places[..., None] - np.linspace(-1, 1, pixels)) / _WIDTH) ** 2) / 2)
    return (clean + noise * random.standard_normal(clean.shape)).astype(np.float32)


def _check(sequences: int, frames: int, pixels: int, period: float, noise: float, seed: int) -> None:
    for name, count in {"sequences": sequences, "frames": frames, "pixels": pixels}.items():
        check_count(name, count)
    check_seed(seed)
    check_positive("period", period)
    check_positive("noise", noise, or_zero=True)
