"""Checking a video's content against its tracks."""

import math

import numpy as np
from PIL import Image

from conjugax.behavior import Segmentation
from conjugax.behavior.series import thinned
from conjugax.report.movie.footage import Footage
from conjugax.runtime.messages import note

_SAMPLES = 24  # frames in which the picture is compared with the track
_THUMBNAIL = 160  # pixels along their longer side


class Witness:
    """Looks at a few frames as they pass, to tell whether anything moves where the tracks are."""

    def __init__(self, footage: Footage) -> None:
        self.wanted = thinned(np.arange(footage.length), _SAMPLES)
        self._footage = footage
        self._factor = math.ceil(max(footage.video.width, footage.video.height) / _THUMBNAIL)
        self._thumbnails: dict[int, np.ndarray] = {}

    def see(self, number: int, picture: Image.Image) -> None:
        if number in self.wanted:
            self._thumbnails[number] = np.asarray(picture.reduce(self._factor).convert("L"), float)

    def testify(self, segmentation: Segmentation) -> None:
        """Compares the change from the background under each pose with that under the poses of other times."""
        numbers = np.array(list(self._thumbnails))
        pictures = np.stack(list(self._thumbnails.values()))
        changes = np.abs(pictures - np.median(pictures, 0))
        for name in self._footage.recordings:
            track = segmentation.tracks[name]
            seen = track.present[numbers]
            points = track.points[numbers[seen]]
            centres = track.centre[numbers[seen]]
            elsewhere = np.linalg.norm(centres[:, None] - centres, axis=-1) > 1
            if 2 * elsewhere.sum() <= elsewhere.size:  # An animal that stays put is part of the background.
                continue
            x, y = np.moveaxis(points * track.body_length // self._factor, -1, 0).astype(int)
            under = changes[seen][:, y.clip(0, changes.shape[1] - 1), x.clip(0, changes.shape[2] - 1)].mean(
                -1
            )
            if np.diag(under).mean() <= 1.5 * under[elsewhere].mean():
                note(
                    f"In {self._footage.video.path}, little moves where the track of {name} is. It may be another "
                    "video, or have been cropped or resized since it was tracked. Check its overlay."
                )
