"""The formats that hold one kind of data: counts of words, tunes and videos."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.sparse

from conjugax.io.midi import KEYS, STEPS_PER_BEAT, read_tune
from conjugax.io.sequences.columns import from_one
from conjugax.io.sequences.sequence import Choice, Chosen, Columns
from conjugax.io.source import OtherContentError, Source
from conjugax.io.tables.sheets import read_text
from conjugax.io.tables.table import match_columns
from conjugax.io.timeline import Timeline
from conjugax.io.video.encoded import Encoded
from conjugax.io.video.frames import holds_depth
from conjugax.runtime.settings import MAX_COLUMNS
from conjugax.runtime.storage import LazyArray, SpillStore

_DOCUMENT = re.compile(r"\s*[0-9]{1,9}(\s+[0-9]{1,9}:[0-9]{1,15})*\s*")
_NUMBERED = re.compile(r"word([0-9]{1,7})")
_LONGEST_SIDE = 64
_WHITE = 2**16 - 1  # 16 bits, so that depth video keeps its steps


def is_ldac(source: Source, text: str) -> bool:
    return source.path.suffix.lower() == ".ldac" or bool(
        re.match(r"(0\s+)*\d+ +\d+:\d+(\s+\d+:\d+)*\s*?\n", text)
    )


def ldac_sequence(source: Source, text: str, columns: Columns) -> Chosen:
    """Sparse (documents, words) counts, from a line `n id:count id:count ...` for each document.

    The words are those of a vocabulary file beside it, or else word0, word1, ...
    """
    words: list[int] = []
    counts: list[int] = []
    starts = [0]
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        if not _DOCUMENT.fullmatch(line):
            raise source.error(
                f"line {number} ({line[:40]!r}) is not LDA-C. Write the number of distinct words, then "
                "id:count for each, all as whole numbers that are not negative."
            )
        stated, *pairs = map(int, line.replace(":", " ").split())
        if 2 * stated != len(pairs):
            raise source.error(
                f"line {number} announces {stated} words and has {len(pairs) // 2}. Export the file again."
            )
        words += pairs[::2]
        counts += pairs[1::2]
        starts.append(len(words))

    vocabulary = _vocabulary(source)
    width = max(words, default=0) + 1
    if width > (limit := len(vocabulary) or MAX_COLUMNS):
        raise source.error(
            f"it has the word id {width - 1}, but ids must run from 0 to {limit - 1}. Renumber them."
        )
    if not vocabulary:
        # A word that this file never uses has a count of zero, so it cannot be a missing column.
        asked = [int(match[1]) + 1 for name in columns or () if (match := _NUMBERED.fullmatch(name))]
        vocabulary = tuple(f"word{word}" for word in range(max([width, *asked])))
    matrix = scipy.sparse.csr_array(
        (counts, words, starts), shape=(len(starts) - 1, len(vocabulary)), dtype=float
    )
    matrix.sum_duplicates()
    if columns is None:
        return Chosen("", matrix, vocabulary)
    chosen = matrix[:, match_columns(source, vocabulary, columns)]
    if dropped := int(matrix.sum() - chosen.sum()):
        source.note(f"left out {dropped} occurrences of words that are not among the columns in use.")
    return Chosen("", chosen, columns)


def _vocabulary(source: Source) -> tuple[str, ...]:
    for suffix in (".tokens", ".vocab"):
        if (path := source.path.with_suffix(suffix)).is_file():
            return tuple(line.strip() for line in read_text(Source(path)).rstrip().split("\n"))
    return ()


def midi_sequences(source: Source, choice: Choice) -> list[Chosen]:
    """The file's piano roll; or nothing, if it has no notes and was only found in a folder."""
    steps = STEPS_PER_BEAT if choice.steps_per_beat is None else choice.steps_per_beat
    try:
        roll, bpm = read_tune(source, steps)
    except OtherContentError:
        if source.named:
            raise
        source.forget()
        source.caution("left out, as it has no notes on a piano's 88 keys.")
        return []
    keys = match_columns(source, KEYS, choice.columns or KEYS)
    if roll[:, keys].sum() < roll.sum():
        source.note("left out the notes whose keys are not among the columns in use.")
    return [Chosen("", roll[:, keys], choice.columns or KEYS, numbers=from_one(keys), bpm=bpm)]


def video_sequence(source: Source, shape: tuple[int, ...] | None, store: SpillStore) -> Chosen:
    """A video as float32 (frames, height, width), from 0 for black to 1 for white, and NaN for a dropped frame.

    Args:
        shape: The size to give its frames. By default they are shrunk, in proportion, to at most 64 pixels a side.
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
        source.caution(f"it lists {index.listed} frames, but holds {index.count}. It may be cut short.")
    if dropped := len(values) - index.count:
        source.note(f"its timestamps show {dropped} dropped frames, which are read as missing ones.")
    if shape is None and shrink > 1:
        source.note(f"its frames are shrunk from {own[0]} × {own[1]} pixels to {size[0]} × {size[1]}.")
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
