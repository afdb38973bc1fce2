"""Videos of three balls bouncing in a box, after Sutskever, Hinton & Taylor (2008)."""

import math

import numpy as np

from conjugax.runtime.settings import check_count, check_output, check_seed

_BOX = 10.0
_RADIUS = 1.2
_PAIRS = ((1, 0), (2, 0), (2, 1))
# Below this a pixel is zero: the far tails are subnormal in float32, which slows every product with them.
_FAINTEST = 1e-12
_REACH = _RADIUS * (-math.log(_FAINTEST)) ** (1 / 8)
_PIXELS_AT_ONCE = 2**18


def bouncing_balls(videos: int, frames: int = 100, size: int = 30, seed: int = 0) -> list[np.ndarray]:
    """Simulates grey videos of three balls that bounce off the walls and off each other.

    A video depends only on the seed and its place in the list, so asking for more videos or frames extends
    the same ones.

    Args:
        videos: How many.
        frames: The length of each.
        size: The side of the square picture, in pixels.
        seed: Use different ones for training and test videos.

    Returns:
        float32 arrays (frames, size * size) between 0 and 1, which are views of one array.
    """
    for name, count in {"videos": videos, "frames": frames, "size": size}.items():
        check_count(name, count)
    check_seed(seed)
    check_output(videos * frames * size**2, "videos", "frames")
    random = np.random.default_rng(seed)
    position, velocity = np.stack([_start(random) for _ in range(videos)], axis=1)
    centres = _paths(position, velocity, frames).reshape(videos * frames, 3, 2)
    pictures = np.zeros((len(centres), size, size), np.float32)
    chunk = max(1, _PIXELS_AT_ONCE // size**2)
    for first in range(0, len(centres), chunk):
        _draw(centres[first : first + chunk], pictures[first : first + chunk])
    return list(pictures.reshape(videos, frames, size * size))


def _start(random: np.random.Generator) -> np.ndarray:
    """The centres and the velocities (2, balls, axes) of balls that are inside the box and apart."""
    while True:
        position = random.uniform(2, _BOX, (3, 2))
        if position.max() <= _BOX - _RADIUS and all(
            math.dist(position[one], position[other]) >= 2 * _RADIUS for one, other in _PAIRS
        ):
            velocity = random.standard_normal((3, 2))
            return np.stack([position, 0.5 * velocity / np.linalg.norm(velocity)])


def _paths(position: np.ndarray, velocity: np.ndarray, frames: int) -> np.ndarray:
    """The centres (videos, frames, balls, axes), with two half steps from each frame to the next."""
    path = np.empty((len(position), frames, 3, 2))
    for frame in range(frames):
        path[:, frame] = position
        for _ in range(2):
            position = position + 0.5 * velocity
            velocity = np.where(position < _RADIUS, np.abs(velocity), velocity)
            velocity = np.where(position > _BOX - _RADIUS, -np.abs(velocity), velocity)
            for one, other in _PAIRS:
                # As in the benchmark, balls that overlap swap momentum even while they move apart.
                line = position[:, one] - position[:, other]
                squared = np.sum(line**2, axis=1, keepdims=True)
                closing = np.sum((velocity[:, other] - velocity[:, one]) * line, axis=1, keepdims=True)
                swapped = np.where(squared < (2 * _RADIUS) ** 2, closing / squared * line, 0)
                velocity[:, one] += swapped
                velocity[:, other] -= swapped
    return path


def _draw(centres: np.ndarray, pictures: np.ndarray) -> None:
    """Paints the balls at `centres` (N, balls, axes) on blank `pictures`, visiting only the pixels near."""
    count, size, _ = pictures.shape
    pitch = _BOX / size
    side = min(size, math.ceil(2 * _REACH / pitch))
    corners = np.clip(np.ceil((centres - _REACH) / pitch - 0.5).astype(int), 0, size - side)
    offsets = (corners[..., None] + np.arange(side) + 0.5) * pitch - centres[..., None]
    squared = np.square(offsets / _RADIUS).astype(np.float32)
    patches = np.lib.stride_tricks.sliding_window_view(pictures, (side, side), axis=(1, 2), writeable=True)
    for ball in range(3):
        exponent = np.square(np.square(squared[:, ball, 0, :, None] + squared[:, ball, 1, None, :]))
        light = np.exp(-np.minimum(exponent, 50))
        light *= light >= _FAINTEST
        patches[np.arange(count), *corners[:, ball].T] += light
    np.minimum(pictures, 1, out=pictures)
