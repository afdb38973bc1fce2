"""Videos that are stored as arrays: raw 16-bit files, and data sets in HDF5."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import h5py
import numpy as np

from conjugax.io.source import Source, listing
from conjugax.io.video.frame_index import FrameIndex

RAW_SUFFIXES = (".dat", ".raw")
HDF5_SUFFIXES = (".h5", ".hdf5")

_RAW_SHAPE = (424, 512)  # a Kinect v2's
_RAW_TYPE = np.dtype("<u2")
_LEAST_SIDE, _MOST_SIDE = 48, 4096
_POSE_KEYS = ("tracks", "poseest")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Raw:
    """Little-endian 16-bit frames, one after another, with no header."""

    deep = True

    def __init__(self, source: Source, shape: tuple[int, ...] | None) -> None:
        self._source = source
        self.height, self.width = shape or _RAW_SHAPE
        self._pixels = self.width * self.height
        frames = source.path.stat().st_size / (self._pixels * _RAW_TYPE.itemsize)
        width = _row_length(np.fromfile(source.path, _RAW_TYPE, 2**17), self.width)
        if width != self.width:
            raise source.error(
                f"its rows seem to be {width} pixels wide, not {self.width}. Give the camera's --shape, "
                "as HEIGHT,WIDTH."
            )
        if not frames.is_integer():
            raise source.error(
                f"it holds {math.floor(frames * 100) / 100:g} frames of {self.height} rows of {self.width} 16-bit "
                "pixels, which is not a whole number. Give the camera's --shape, as HEIGHT,WIDTH; or, if it is "
                "cut short, copy it again."
            )
        self.index = FrameIndex(int(frames), int(frames))

    def read(self, numbers: Iterable[int] | None, color: bool) -> Iterator[np.ndarray]:
        # Read and not mapped, so that the frames behind do not count as the process's memory.
        with self._source.reading(), self._source.path.open("rb") as file:
            for number in range(self.index.count) if numbers is None else numbers:
                file.seek(int(number) * self._pixels * _RAW_TYPE.itemsize)
                yield np.fromfile(file, _RAW_TYPE, self._pixels).reshape(self.height, self.width)


def _row_length(pixels: np.ndarray, expected: int) -> int:
    """`expected`, unless the pixels clearly repeat at some other distance, as a picture's do from row to row."""
    if len(pixels) < 4 * _MOST_SIDE or expected >= _MOST_SIDE:
        return expected
    values = pixels - pixels.mean()
    first = values[:-_MOST_SIDE]
    squares = np.concatenate([[0], np.cumsum(values**2)])
    energy = squares[len(first) :] - squares[: -len(first)]
    overlap = np.fft.irfft(np.fft.rfft(values) * np.fft.rfft(first, len(values)).conj(), len(values))
    misfit = energy[0] + energy - 2 * overlap[: len(energy)]
    best = _LEAST_SIDE + int(misfit[_LEAST_SIDE:].argmin())
    rows = best / expected
    in_step = round(rows) > 0 and abs(best - round(rows) * expected) <= 2 * round(rows)
    return expected if in_step or best == _LEAST_SIDE or misfit[expected] <= 1.5 * misfit[best] + 1 else best


class Stored:
    """A data set of (frames, height, width), with or without a last axis of red, green and blue."""

    def __init__(self, source: Source, variable: str | None) -> None:
        self._source = source
        with source.reading(), h5py.File(source.path, "r") as file:
            self._name = _choose(source, picture_stacks(file), variable)
            frames = file[self._name]
            count, self.height, self.width = frames.shape[:3]
            if not count:
                raise source.error("it has no frames. Copy or export it again.")
            rate = frames.attrs.get("fps", file.attrs.get("fps"))
            self.index = FrameIndex(count, count, None if rate is None else float(np.squeeze(rate)))
            self.deep = frames.shape[3:] != (3,) and frames.dtype.itemsize > 1

    def read(self, numbers: Iterable[int] | None, color: bool) -> Iterator[np.ndarray]:
        with self._source.reading(), h5py.File(self._source.path, "r", rdcc_nbytes=2**27) as file:
            frames = file[self._name]
            for number in range(self.index.count) if numbers is None else numbers:
                frame = frames[number].squeeze()
                frame = np.nan_to_num(frame, posinf=0, neginf=0) if frame.dtype.kind == "f" else frame
                yield frame if frame.ndim == 2 or color else frame @ _LUMA


def picture_stacks(file: h5py.File) -> list[str]:
    """The names of the data sets that are shaped like a video."""
    names: list[str] = []

    def visit(name: str, item: Any) -> None:
        shape = item.shape if isinstance(item, h5py.Dataset) and item.dtype.kind in "uif" else None
        if shape and len(shape) >= 3 and min(shape[1:3]) >= _LEAST_SIDE and shape[3:] in ((), (1,), (3,)):
            names.append(name)

    if not any(key in file for key in _POSE_KEYS):
        file.visititems(visit)
    return names


def _choose(source: Source, names: list[str], variable: str | None) -> str:
    if not names:
        raise source.other_content(
            f"it has no data set of frames × height × width, with sides of {_LEAST_SIDE} pixels or more. "
            "Give a video."
        )
    if variable is None and len(names) == 1:
        return names[0]
    if variable is None or variable.strip("/") not in names:
        raise source.error(f"name its video with --variable, as one of {listing(names)}.")
    return variable
