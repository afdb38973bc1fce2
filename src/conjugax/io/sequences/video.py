"""Video files, as grey pictures that are small enough to model."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from conjugax.io.sequences.sequence import Chosen
from conjugax.io.source import Source
from conjugax.io.timeline import Timeline
from conjugax.io.video.encoded import Encoded
from conjugax.io.video.frames import holds_depth
from conjugax.runtime.storage import LazyArray, SpillStore

_LONGEST_SIDE = 64
_WHITE = 2**16 - 1  # 16 bits, so that depth video keeps its steps


def read_video(source: Source, shape: tuple[int, ...] | None, store: SpillStore) -> Chosen:
    """A video as float32 (frames, height, width), from 0 for black to 1 for white, and NaN for a dropped frame.

    Args:
        shape: to resize to. By default a video keeps its proportions, and is shrunk to at most 64 pixels a side.
    """
    video = Encoded(source)
    own = video.height, video.width
    shrink = max(1, max(own) / _LONGEST_SIDE)
    size = shape or tuple(max(1, round(side / shrink)) for side in own)
    expected = video.index.count
    values = _kept(source, _frames(video, size), store)
    if video.index.count != expected:  # Some packets held no frame, so the gaps were misplaced.
        values = _kept(source, _frames(video, size), store)
    index = video.index
    if index.count < index.listed:
        source.note(f"it lists {index.listed} frames, but holds {index.count}. It may be cut short.")
    if dropped := len(values) - index.count:
        source.note(f"its timestamps show {dropped} dropped frames, which are read as missing ones.")
    if shape is None and shrink > 1:
        source.note(
            f"its frames are shrunk from {own[0]} × {own[1]} pixels to {size[0]} × {size[1]}; see --shape."
        )
    if index.times is None:
        return Chosen("", values)
    return Chosen("", values, index=pd.DataFrame({"time": Timeline.of(index.times).times.round(6)}))


def _frames(video: Encoded, size: tuple[int, ...]) -> Iterator[np.ndarray]:
    times = video.index.times
    gaps = () if times is None else np.diff(Timeline.of(times).recorded) - 1
    # Depth is in millimetres however many bits hold it.
    bits = video.bits if holds_depth(video) else 16
    pictures = video.pictures(None, size, f"gray{bits}le")
    for picture, gap in zip(pictures, itertools.chain(gaps, itertools.repeat(0)), strict=False):
        yield picture / np.float32(_WHITE)
        yield from itertools.repeat(np.full(size, np.nan, np.float32), gap)


def _kept(source: Source, frames: Iterator[np.ndarray], store: SpillStore) -> np.ndarray | LazyArray:
    """The frames in memory or, once they outgrow the room there, on disk."""
    held = []
    for frame in frames:
        held.append(frame)
        if len(held) * frame.nbytes > store.room:
            return store.write(each[None] for each in itertools.chain(held, frames))
        source.check_size(len(held) * frame.size)
    return np.stack(held)
