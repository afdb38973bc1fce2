"""A video with each animal's skeleton and syllable drawn on it, above a strip of the syllables to come."""

import numpy as np
from PIL import Image, ImageDraw

from conjugax.behavior import Segmentation
from conjugax.report.movie.canvas import INK, ORANGE, WHITE, dot, font, legible, skeleton
from conjugax.report.movie.footage import Footage
from conjugax.report.run.movement import bones_of
from conjugax.report.run.relations import title

_SIDES = (480, 960)  # The limits of the picture's longer side, so that text is legible and files are small.
STRIP = 18
_STRIP_BOUTS = 25


class Overlay:
    """Draws the frames `wanted`, which start when the first animal is seen and last `seconds`.

    The movie has a steady rate, `fps`. So that it plays in real time, it shows each frame `repeats` times.
    """

    def __init__(
        self, segmentation: Segmentation, footage: Footage, seconds: float, colours: np.ndarray
    ) -> None:
        self._segmentation = segmentation
        self._names = footage.recordings
        self._tracks = {name: segmentation.tracks[name] for name in self._names}
        self._syllables = {name: segmentation.syllables[name] for name in self._names}
        self._timeline = self._tracks[self._names[0]].timeline
        self._pictures = footage.pictures
        self.fps = self._timeline.fps
        pace = self._timeline.pace()
        self.repeats = np.diff(np.rint(pace)).astype(int)
        first = min(int(np.argmax(each >= 0)) for each in self._syllables.values())
        self.wanted = range(
            first, min(int(np.searchsorted(pace, pace[first] + seconds * self.fps)), footage.length)
        )
        sides = np.array([footage.video.width, footage.video.height])
        width, height = 2 * np.ceil(sides * np.clip(sides.max(), *_SIDES) / sides.max() / 2).astype(int)
        self._size = (int(width), int(height))
        self._scale = np.array([width, height]) / sides
        self._colours = np.round(255 * colours[:, :3]).astype(np.uint8)
        body = segmentation.segmenter.preparation.body
        self._bones = bones_of(body)
        self._front = body.shape[:, 0].argmax()
        reach = _STRIP_BOUTS * segmentation.segmenter.clock.bout * self.fps / 2
        self._strip_frames = np.floor(np.linspace(-reach, reach, width) + 0.5).astype(int)

    def drawn(self, number: int, picture: Image.Image) -> np.ndarray:
        width, height = self._size
        whole = Image.new("RGB", (width, height + STRIP * len(self._names)))
        whole.paste(picture.resize(self._size, Image.Resampling.BILINEAR))
        pen = ImageDraw.Draw(whole)
        for row, name in enumerate(self._names):
            syllables = self._syllables[name]
            frames = number + self._strip_frames
            around = np.where(
                (frames >= 0) & (frames < len(syllables)), syllables.take(frames, mode="clip"), -1
            )
            strip = Image.fromarray(np.repeat(self._colours[around][None], STRIP - 2, 0))
            whole.paste(strip, (0, height + STRIP * row + 2))
            if syllables[number] >= 0:
                self._draw_animal(pen, name, number)
        pen.line((width / 2, height, width / 2, whole.height), WHITE, 2)
        clock = f"{self._timeline.time_at(number):.2f} s, frame {self._pictures[number]}"
        pen.text((6, height - 6), clock, WHITE, font(13), "ls", stroke_width=2, stroke_fill=INK)
        return np.asarray(whole)

    def _draw_animal(self, pen: ImageDraw.ImageDraw, name: str, number: int) -> None:
        track = self._tracks[name]
        syllable = self._syllables[name][number]
        points = (track.points[number] * track.body_length + 0.5) * self._scale
        skeleton(pen, points, self._bones, "#5fd4f5", 2)
        dot(pen, points[self._front], 3.5, ORANGE)

        text = legible(title(self._segmentation, syllable))
        colour = self._colours[syllable]
        half = np.array([font(16, text).getlength(text) / 2 + 6, 12])
        centre = track.centre[number] * track.body_length * self._scale
        clearance = 0.6 * track.body_length * self._scale[1] + half[1]
        above = centre[1] - clearance > half[1]
        middle = np.clip(centre + np.array([0, -clearance if above else clearance]), half, self._size - half)
        pen.rounded_rectangle([*(middle - half), *(middle + half)], 5, tuple(colour.tolist()), WHITE)
        is_light = colour @ [0.3, 0.6, 0.1] > 140
        pen.text(tuple(middle), text, INK if is_light else WHITE, font(16, text), "mm")
