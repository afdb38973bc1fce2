"""Drawing on pictures. Movies have thousands of frames, for which matplotlib is too slow."""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from conjugax.report.plots.fonts import USUAL_FONT, font_file

Colour = str | tuple[int, ...]

INK = "#1d2730"
ORANGE = "#f0700a"
WHITE = "#ffffff"


@functools.cache
def font(size: int, text: str = "") -> ImageFont.FreeTypeFont:
    """A font that has the characters of `text`, if one is installed."""
    return ImageFont.truetype(font_file(text) or USUAL_FONT, size)


def legible(text: str) -> str:
    """The words of `text` that can be drawn, so that a name that no font has leaves its number alone."""
    if font_file(text):
        return text
    return " ".join(word for word in text.split() if font_file(word) == USUAL_FONT)


def dot(
    pen: ImageDraw.ImageDraw,
    centre: Iterable[float],
    radius: float,
    colour: Colour,
    rim: Colour | None = None,
) -> None:
    """Draws a disc."""
    x, y = centre
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour, rim)


def skeleton(
    pen: ImageDraw.ImageDraw, points: np.ndarray, bones: Sequence[tuple[int, int]], colour: Colour, width: int
) -> None:
    """Draws points (P, 2), in pixels."""
    for bone in bones:
        pen.line(points[list(bone)].ravel().tolist(), colour, width)
    for point in points:
        dot(pen, point, 1.3 * width, colour)


def tiled(
    tiles: Sequence[Image.Image], gap: int, background: Colour, columns: int | None = None
) -> Image.Image:
    """Equal pictures in rows, by default on a grid that is about square."""
    columns = columns or math.ceil(math.sqrt(len(tiles)))
    width, height = (side + gap for side in tiles[0].size)
    rows = math.ceil(len(tiles) / columns)
    sheet = Image.new("RGB", (columns * width + gap, rows * height + gap), background)
    for number, tile in enumerate(tiles):
        sheet.paste(tile, (gap + number % columns * width, gap + number // columns * height))
    return sheet


def captioned(
    picture: Image.Image, text: str, colour: Colour, background: Colour, size: int = 16
) -> Image.Image:
    """The picture under a line of text."""
    bar = 2 * math.ceil(0.8 * size)
    whole = Image.new("RGB", (picture.width, picture.height + bar), background)
    whole.paste(picture, (0, bar))
    ImageDraw.Draw(whole).text((size / 2, bar / 2), legible(text), colour, font(size, text), "lm")
    return whole
