"""Video files, as grey pictures that are small enough to model."""

import numpy as np

from conjugax.io._encoded import VIDEO_SUFFIXES, Encoded
from conjugax.io._source import Source

__all__ = ["VIDEO_SUFFIXES", "read_video"]

_LONGEST_SIDE = 64


def read_video(source: Source, shape: tuple[int, ...] | None) -> np.ndarray:
    """The first video stream as float32 (frames, height, width), from 0 for black to 1 for white.

    Args:
        shape: to resize to. By default a video keeps its proportions, and is shrunk to at most 64 pixels a side.
    """
    video, frames = Encoded(source), list[np.ndarray]()
    own = video.height, video.width
    shrink = max(1, max(own) / _LONGEST_SIDE)
    height, width = shape or (max(1, round(side / shrink)) for side in own)
    # 16 bits, so that depth video keeps its steps.
    for frame in video.pictures(None, (height, width), "gray16le"):
        source.check_size((len(frames) + 1) * height * width)
        frames.append(frame)
    if not frames:
        raise source.error("it has no frames. Copy or export it again.")
    if len(frames) < video.listed:
        source.note(f"it lists {video.listed} frames, but holds {len(frames)}. It may be cut short.")
    if shape is None and shrink > 1:
        source.note(
            f"its frames are shrunk from {own[0]} × {own[1]} pixels to {height} × {width}; see --shape."
        )
    return np.stack(frames) / np.float32(2**16 - 1)
