"""A short video for checking an extraction by eye: the frame with what was found, beside the crop."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from conjugax.behavior.video.course import Course
from conjugax.behavior.video.scene import AbstractScene
from conjugax.behavior.video.shapes import eroded
from conjugax.io.video.crops import Pictures
from conjugax.io.video.frames import Video, video_writer

_CLIPS = 6
_SECONDS = 5  # of each clip
_RATE = 10  # about so many frames a second are shown
_LONGEST_SIDE = 320
_ARENA = (70, 150, 255)
_ANIMAL = (255, 150, 0)
_MISSING = (230, 40, 40)
_BAR = 6  # pixels


class Preview:
    """Keeps small copies of a few clips as the frames go by, so that the video need not be decoded again."""

    def __init__(self, video: Video, fps: float) -> None:
        self._video = video
        self._stride = math.ceil(max(video.height, video.width) / _LONGEST_SIDE)
        step = max(1, round(fps / _RATE))
        clip = np.arange(0, round(_SECONDS * fps) + 1, step)
        self._fps = fps / step
        starts = np.linspace(0, max(0, len(video) - clip[-1]), _CLIPS).astype(int) // step * step
        self._wanted = set((starts[:, None] + clip).ravel().tolist())
        self._frames: dict[int, np.ndarray] = {}

    def offer(self, number: int, frame: np.ndarray) -> None:
        """Keeps the frame, if it is in a clip."""
        if number in self._wanted:
            self._frames[number] = self._video.shown(frame[:: self._stride, :: self._stride]).copy()

    def write(self, path: Path, scene: AbstractScene, course: Course, crops: Pictures | np.ndarray) -> None:
        with video_writer(path, self._fps) as write:
            for picture in self._pictures(scene, course, crops):
                write(picture)

    def _pictures(
        self, scene: AbstractScene, course: Course, pictures: Pictures | np.ndarray
    ) -> Iterator[np.ndarray]:
        crops = pictures[list(self._frames)]
        brightest = max(1, np.quantile(crops.max((1, 2)), 0.9))
        greys = np.minimum(np.arange(256) * 255 / brightest, 255).astype(np.uint8)
        height, width = next(iter(self._frames.values())).shape
        arena = np.asarray(Image.fromarray(scene.arena).resize((width, height)))
        outline = Image.fromarray(arena & ~eroded(arena, 1))
        bar = _presence_bar(course.present, width + height)
        font = ImageFont.load_default_imagefont()
        for (number, frame), crop in zip(self._frames.items(), crops, strict=True):
            page = Image.new("RGB", (width + height, height + _BAR))
            page.paste(Image.fromarray(frame))
            page.paste(_ARENA, (0, 0), outline)
            page.paste(
                Image.fromarray(greys[crop]).resize((height, height), Image.Resampling.NEAREST), (width, 0)
            )
            page.paste(bar, (0, height))
            pen = ImageDraw.Draw(page)
            now = number * page.width // len(course.present)
            pen.rectangle((now - 1, height, now + 1, page.height), "white")
            reasons = {"": course.present, "hand in view": course.hand, "partly hidden": course.hidden}
            label = next((reason for reason, holds in reasons.items() if holds[number]), "no animal")
            pen.text((width + 4, 2), f"frame {number}  {label}", _MISSING if label else "white", font)
            if course.present[number]:
                self._mark(pen, course, number)
            yield np.asarray(page)

    def _mark(self, pen: ImageDraw.ImageDraw, course: Course, number: int) -> None:
        """The body's ellipse, with a line from its centre to beyond the head."""
        centre = complex(*course.centroid[number])
        facing = np.exp(1j * course.heading[number])
        length, width = (course.scalars[name][number] / 2 for name in ("length", "width"))
        turn = np.linspace(0, 2 * np.pi, 24)
        own = np.array([0, 1.4 * length, *(length * np.cos(turn) + 1j * width * np.sin(turn))])
        pen.line([(point.real, point.imag) for point in (centre + facing * own) / self._stride], _ANIMAL)


def _presence_bar(present: np.ndarray, width: int) -> Image.Image:
    """A bar for the whole video, red wherever a frame is missing."""
    whole = np.logical_and.reduceat(present, np.arange(width) * len(present) // width)
    colours = np.where(whole[:, None], (70, 70, 70), _MISSING).astype(np.uint8)
    return Image.fromarray(np.tile(colours, (_BAR, 1, 1)))
