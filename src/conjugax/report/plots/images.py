"""Frames that are pictures: animations, and a model's weights as a sheet of images."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from conjugax.data.sequences import Sequences, read
from conjugax.errors import DataError, FileError, ModelError
from conjugax.fitting import Fitted
from conjugax.runtime.atomic import replacing
from conjugax.runtime.messages import called

_LEAST_SIDE = 120  # pixels on the screen, for each video
_GREYS = 255
# After the greys, one colour for missing cells and the lines between videos.
_PALETTE = bytes([*np.linspace(0, 255, _GREYS).round().astype(int).repeat(3).tolist(), 0, 114, 178])


def animate(
    data: Any, path: str | os.PathLike[str], *, shape: Sequence[int] | None = None, fps: float = 20
) -> None:
    """Writes a video, or a list of them side by side, as a GIF that loops.

    Values from 0 to 1 run from black to white; others are stretched to that range. Missing cells are blue.

    Args:
        data: (frames, height, width), or (frames, pixels) with each picture's rows one after another.
        path: the .gif file to write.
        shape: a picture's height and width, unless it is square.
        fps: frames a second, up to 50, which is the most that browsers play.
    """
    if Path(path).suffix.lower() != ".gif":
        raise FileError(f"{path}: an animation is written as a GIF. End its name in .gif.")
    if not 0.1 <= fps <= 50:
        raise ModelError(f"fps must be from 0.1 to 50 frames a second, not {fps!r}.")
    sequences = Sequences.of(data, images=True)
    height, width = picture_shape(sequences.width, shape or sequences.image or None)
    videos = np.full((max(sequences.lengths), len(sequences.sources), sequences.width), np.nan, np.float32)
    for index, (source, length) in enumerate(zip(sequences.sources, sequences.lengths, strict=True)):
        videos[:length, index] = read(source, slice(0, length))
    if np.isinf(videos).any() or np.isnan(videos).all():
        raise DataError("A video needs finite numbers, with NaN only where a pixel is missing.")
    low = np.nanmin(videos)
    high = np.nanmax(videos)
    if low < 0 or high > 1:
        videos = (videos - low) / (high - low or 1)
    levels = np.nan_to_num(np.round(videos * (_GREYS - 1)), nan=_GREYS).astype(np.uint8)

    zoom = math.ceil(_LEAST_SIDE / max(height, width))
    pictures = []
    for frame in levels:
        sheet = _sheet(frame.reshape(-1, height, width), _GREYS)
        picture = Image.fromarray(sheet.repeat(zoom, 0).repeat(zoom, 1))
        picture.putpalette(_PALETTE)
        pictures.append(picture)
    with replacing(path) as temporary:
        pictures[0].save(temporary, save_all=True, append_images=pictures[1:], duration=1000 / fps, loop=0)


def filters(fitted: Fitted, *, shape: Sequence[int] | None = None) -> Figure:
    """What each unit of a sigmoid belief network's bottom layer adds to the picture, row by row from unit 0.

    The units share one scale, which ends at the 99.9th percentile of the weights' sizes, so idle units look blank.

    Args:
        fitted: a `TSBN` or `HMSBN` that was fitted to pictures.
        shape: a picture's height and width, unless it is square.
    """
    weights = fitted.params.get("emission.given")
    if weights is None or not weights.size:
        raise ModelError(f"This {type(fitted.model).__name__} has no hidden binary units, and so no filters.")
    sheet = _sheet(weights.T.reshape(-1, *picture_shape(len(weights), shape)), np.nan)
    limit = np.quantile(np.abs(weights), 0.999) or 1
    figure = Figure((8, 0.6 + 7 * min(len(sheet) / sheet.shape[1], 1.5)), layout="constrained")
    axes = figure.subplots()
    colours = mpl.colormaps["RdBu_r"].with_extremes(bad="#999999")
    image = axes.imshow(sheet, cmap=colours, vmin=-limit, vmax=limit, interpolation="nearest")
    figure.colorbar(image, shrink=0.5, label="weight")
    axes.set_title(f"Filters of the {weights.shape[1]} hidden units", loc="left")
    axes.set_axis_off()
    return figure


def picture_shape(pixels: int, shape: Sequence[int] | None) -> tuple[int, int]:
    """The height and width of a picture of so many pixels: `shape`, checked, or else a square."""
    if shape is None:
        if (side := math.isqrt(pixels)) ** 2 != pixels:
            raise DataError(
                f"A frame's {pixels} columns make no square. Give its height and width as {called('shape')}."
            )
        return side, side
    if np.shape(shape) != (2,) or min(shape) < 1 or math.prod(shape) != pixels:
        raise DataError(
            f"{called('shape')} must be a height and a width whose product is {pixels}, not {shape}."
        )
    return shape[0], shape[1]


def _sheet(pictures: np.ndarray, blank: float) -> np.ndarray:
    """The pictures (N, height, width) in a grid that is nearly square, with a line of `blank` between them."""
    count, height, width = pictures.shape
    columns = math.ceil(math.sqrt(count))
    padded = np.pad(pictures, ((0, -count % columns), (0, 1), (0, 1)), constant_values=blank)
    grid = padded.reshape(-1, columns, height + 1, width + 1).swapaxes(1, 2)
    return grid.reshape(-1, columns * (width + 1))[:-1, :-1]
