"""Depth video of an animal that performs known syllables, cropped and aligned so that it faces right.

The movements are scripted, and are no model's own samples. Some syllables differ in their posture, and others
only in how the body moves about one posture.
"""

from typing import NamedTuple

import numpy as np
import scipy  # Its slow parts load on first use.

from conjugax.runtime.settings import check_count, check_positive, check_seed
from conjugax.simulate.dots import bouts


class _Movement(NamedTuple):
    rear: float = 0  # how far the front is raised
    hunch: float = 0  # how far the body is drawn in
    curl: float = 0  # radians by which the spine bends
    stride: float = 0  # amplitude of the body's stretching
    nod: float = 0  # amplitude of the head's rise and fall
    sway: float = 0  # amplitude of the head's swing, in radians
    period: float = 10  # frames in a cycle


_REPERTOIRE = {
    "pause": _Movement(hunch=0.25),
    "walk": _Movement(stride=0.12, period=12),
    "run": _Movement(stride=0.12, period=6),
    "sniff": _Movement(sway=0.5, period=10),
    "rear": _Movement(rear=1),
    "groom": _Movement(curl=0.7, nod=0.25, period=7),
}
SYLLABLES = tuple(_REPERTOIRE)
_BOUT = 40  # frames
_INERTIA, _FIDGET = 0.6, 0.012
# Rump, trunk and head: the place along the spine, the radius and the height.
_PARTS = np.array([[-0.35, 0.3, 0.8], [0.05, 0.27, 0.75], [0.48, 0.17, 0.55]])


def depth_video(
    videos: int = 6, frames: int = 1000, size: int = 30, *, noise: float = 0.03, seed: int = 0
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Simulates an animal's height above the floor, as it pauses, walks, runs, sniffs, rears and grooms.

    Args:
        size: The side of the square picture, in pixels.
        noise: The deviation of each pixel, where the animal's back is at about 1.

    Returns:
        float32 videos (frames, size, size), and for each the syllable of each frame, numbered in that order.
    """
    for name, count in {"videos": videos, "frames": frames, "size": size}.items():
        check_count(name, count)
    check_seed(seed)
    check_positive("noise", noise, or_zero=True)
    random = np.random.default_rng(seed)
    labels = [bouts(frames, len(SYLLABLES), _BOUT, random) for _ in range(videos)]
    clean = (render(poses_of(path, random), size) for path in labels)
    return [
        (video + noise * random.standard_normal(video.shape)).astype(np.float32) for video in clean
    ], labels


def poses_of(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Rear, curl, stretch, nod and sway, (5, frames): the body follows its aim with a lag, and fidgets."""
    rear, hunch, curl, stride, nod, sway, period = np.array(list(_REPERTOIRE.values()))[labels].T
    cycle = np.sin(2 * np.pi * np.cumsum(random.normal(1, 0.05, len(labels)) / period))
    aims = np.stack([rear, curl, 2 * stride * cycle - hunch, 2 * nod * cycle, 2 * sway * cycle])
    pushes = (1 - _INERTIA) * aims + _FIDGET * random.standard_normal(aims.shape)
    return scipy.signal.lfilter([1], [1, -_INERTIA], pushes)


def parts_of(poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The complex place and the height of the rump, trunk and head, (frames, 3) each, along a bent spine."""
    rear, curl, stretch, nod, sway = poses[..., None]
    along, _, height = _PARTS.T
    front, head = np.array([0, 0.5, 1]), np.array([0, 0, 1])
    centres = along * (1 + stretch - 0.45 * rear) * np.exp(1j * (curl * np.sign(along) * 0.6 + sway * head))
    return centres, height * (1 - stretch / 2) + 0.9 * rear * front + nod * head


def render(poses: np.ndarray, size: int) -> np.ndarray:
    """A dome for each part, of which the camera sees the highest."""
    centres, heights = parts_of(poses)
    _, radius, _ = _PARTS.T
    axis = np.linspace(-1, 1, size)
    distances = np.abs(axis + 1j * axis[:, None] - centres[..., None, None]) / radius[:, None, None]
    return np.max(heights[..., None, None] * np.exp(-(distances**3) / 2), 1)
