"""Video files, as grey pictures that are small enough to model."""

import dataclasses
import itertools

import numpy as np

from conjugax.io._encoded import Encoded
from conjugax.io._frames import holds_depth
from conjugax.io._source import Source
from conjugax.runtime.storage import LazyArray, SpillStore

_LONGEST_SIDE = 64
_WHITE = 2**16 - 1  # 16 bits, so that depth video keeps its steps


def read_video(source: Source, shape: tuple[int, ...] | None, store: SpillStore) -> np.ndarray | LazyArray:
    """A video as float32 (frames, height, width), from 0 for black to 1 for white.

    Args:
        shape: to resize to. By default a video keeps its proportions, and is shrunk to at most 64 pixels a side.
    """
    video, frames = Encoded(source), list[np.ndarray]()
    own = video.height, video.width
    shrink = max(1, max(own) / _LONGEST_SIDE)
    height, width = shape or (max(1, round(side / shrink)) for side in own)
    # Depth is in millimetres however many bits hold it.
    bits = video.bits if holds_depth(video) else 16
    pictures, stored = video.pictures(None, (height, width), f"gray{bits}le"), None
    for frame in pictures:
        frames.append(frame)
        if 4 * len(frames) * frame.size > store.room:
            stored = store.write(each[None] for each in itertools.chain(frames, pictures))
        else:
            source.check_size(len(frames) * frame.size)
    if not (count := len(frames if stored is None else stored)):
        raise source.error("it has no frames. Copy or export it again.")
    if count < video.index.listed:
        source.note(f"it lists {video.index.listed} frames, but holds {count}. It may be cut short.")
    if shape is None and shrink > 1:
        source.note(
            f"its frames are shrunk from {own[0]} × {own[1]} pixels to {height} × {width}; see --shape."
        )
    if stored is None:
        return np.stack(frames) / np.float32(_WHITE)
    return dataclasses.replace(stored, dtype=np.dtype(np.float32), divisor=_WHITE)
