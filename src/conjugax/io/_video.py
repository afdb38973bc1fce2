"""Video files, as grey pictures that are small enough to model."""

import numpy as np

from conjugax.io._source import Source

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".gif")
_LONGEST_SIDE = 64


def read_video(source: Source, shape: tuple[int, ...] | None) -> np.ndarray:
    """The first video stream as float32 (frames, height, width), from 0 for black to 1 for white.

    Args:
        shape: to resize to. By default a video keeps its proportions, and is shrunk to at most 64 pixels a side.
    """
    import av

    # An open file, since FFmpeg would take a name as an address; and no other, since a playlist can name more.
    with (
        source.path.open("rb") as file,
        av.open(file, "r", options={"protocol_whitelist": "none"}) as container,
    ):
        if not container.streams.video:
            raise source.error("it holds no pictures. Give a video.")
        stream, frames = container.streams.video[0], list[np.ndarray]()
        own = stream.height, stream.width
        shrink = max(1, max(own) / _LONGEST_SIDE)
        height, width = shape or (max(1, round(side / shrink)) for side in own)
        for frame in container.decode(stream):
            source.check_size((len(frames) + 1) * height * width)
            # 16 bits, so that depth video keeps its steps.
            frames.append(frame.reformat(width, height, "gray16le", interpolation="AREA").to_ndarray().copy())
        if not frames:
            raise source.error("it has no frames. Copy or export it again.")
        if len(frames) < stream.frames:
            source.note(f"it lists {stream.frames} frames, but holds {len(frames)}. It may be cut short.")
    if shape is None and shrink > 1:
        source.note(
            f"its frames are shrunk from {own[0]} × {own[1]} pixels to {height} × {width}; see --shape."
        )
    return np.stack(frames) / np.float32(2**16 - 1)
