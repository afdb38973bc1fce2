"""A rigid animal whose every move is known, its video, and a run whose syllables are the true ones."""

import dataclasses
import functools
import warnings

import numpy as np

from conjugax import behavior
from conjugax.io import Recording
from conjugax.io.video.frames import video_writer

FPS, LENGTH, SIZE, BOUT = 20, 30, (200, 180), 8
KEYPOINTS = ("nose", "ear a", "ear b", "tail")
SHAPE = LENGTH * np.array([0.5, 0.1 + 0.2j, 0.1 - 0.2j, -0.5])
WALK, TURN, PAUSE, RUN = range(4)
SYLLABLES = np.tile(np.repeat([WALK, TURN, PAUSE, RUN, TURN], BOUT), 8)
HEADING = 0.3 + np.cumsum(SYLLABLES == TURN) * np.radians(80) / BOUT
_PATH = np.cumsum(np.array([5, 0, 0, 6])[SYLLABLES] * np.exp(1j * HEADING))
# As x + iy, in pixels.
POINTS = (_PATH - _PATH.mean() + complex(*SIZE) / 2)[:, None] + SHAPE * np.exp(1j * HEADING)[:, None]


def recording(name="m1DLC_net", points=POINTS, source=None):
    jitter = np.random.default_rng(0).normal(0, 0.02, (*points.shape, 2))
    return Recording(name, KEYPOINTS, np.stack([points.real, points.imag], -1) + jitter, None, FPS, source)


def film(path, points=POINTS, size=SIZE):
    """A grey floor, with a red disc on the nose and a blue one on the first ear."""
    pixels = np.arange(size[0]) + 1j * np.arange(size[1])[:, None]
    with video_writer(path, FPS, quality=12, preset="ultrafast") as write:
        for nose, ear, *_ in points:
            picture = np.full((*pixels.shape, 3), 128, np.uint8)
            picture[np.abs(pixels - nose) < 4] = 255, 0, 0
            picture[np.abs(pixels - ear) < 4] = 0, 0, 255
            write(picture)
    return path


@functools.cache
def _segmenter():
    with warnings.catch_warnings(action="ignore"):
        fitted = behavior.segment(recording(), num_states=4).segmenter
    # The fit may merge walking and running, but the true syllables need four numbers.
    return dataclasses.replace(fitted, numbering=np.arange(4), names=("",) * 4, exclusions=())


def segmentation(*recordings):
    with warnings.catch_warnings(action="ignore"):
        found = _segmenter().apply(list(recordings) or recording())
    true = {name: np.where(each < 0, -1, SYLLABLES) for name, each in found.syllables.items()}
    return dataclasses.replace(found, syllables=true, unmerged=true)
