"""Videos of every format, read and written a frame at a time."""

import contextlib
import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import ndimage

from conjugax.errors import FileError
from conjugax.io.files import DATA_SUFFIXES
from conjugax.io.source import Source, listing, report_notes
from conjugax.io.timeline import Timeline
from conjugax.io.video.encoded import Encoded
from conjugax.io.video.frame_index import FrameIndex
from conjugax.runtime.atomic import replacing
from conjugax.runtime.messages import called

RAW_SUFFIXES = (".dat", ".raw")
HDF5_SUFFIXES = (".h5", ".hdf5")

_RAW_SHAPE = (424, 512)  # a Kinect v2's
_RAW_TYPE = np.dtype("<u2")
_LEAST_SIDE = 48
_MOST_SIDE = 4096
_POSE_KEYS = ("tracks", "poseest")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_FARTHEST = 10_000  # millimetres
_TALLEST = 200  # millimetres
_MOST_BLANK = 30  # frames, as a camera starts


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
                f"its rows seem to be {width} pixels wide, not {self.width}. Give the camera's height and "
                f"width with {called('shape')}."
            )
        if not frames.is_integer():
            raise source.error(
                f"it holds {math.floor(frames * 100) / 100:g} frames of {self.height} rows of {self.width} 16-bit "
                f"pixels, which is not a whole number. Give the camera's height and width with {called('shape')}; "
                "or, if it is cut short, copy it again."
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


_Reader = Encoded | Raw | Stored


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
        raise source.error(f"name its video with {called('variable')}, as one of {listing(names)}.")
    return variable


@dataclasses.dataclass(frozen=True, eq=False)
class Video:
    """A video on disk. It holds no file open, and its length is its number of frames.

    Attributes:
        depth: Whether a pixel is a distance from the camera in millimetres, with 0 for no reading.
    """

    path: Path
    height: int
    width: int
    depth: bool
    _reader: _Reader = dataclasses.field(repr=False)

    def __len__(self) -> int:
        return self._reader.index.count

    @property
    def listed(self) -> int:
        """The frames that its header promises, which are more than it holds if it is cut short."""
        return self._reader.index.listed

    @property
    def times(self) -> np.ndarray | None:
        """When each frame was taken, in seconds, if the file has timestamps."""
        return self._reader.index.times

    @functools.cached_property
    def fps(self) -> float | None:
        """Frames per second, by its timestamps or else its header."""
        return self._reader.index.fps if self.times is None else Timeline.of(self.times).fps

    @property
    def bits(self) -> int:
        """The bits of a pixel, if FFmpeg decodes it to one channel of more than 8; otherwise 0."""
        return self._reader.bits if isinstance(self._reader, Encoded) else 0

    @property
    def focal_length(self) -> float | None:
        """In pixels, if the file names its depth camera."""
        return self._reader.focal_length if isinstance(self._reader, Encoded) else None

    def frames(self, numbers: Iterable[int] | None = None, *, color: bool = False) -> Iterator[np.ndarray]:
        """Yields every frame, or those of the given numbers: in any order, but quickest if they rise.

        Args:
            color: Gives uint8 (height, width, 3) for viewing, in which nearer is lighter for depth. Otherwise a
                frame is (height, width), of grey or of depth, in the file's own range.
        """
        wanted = None if numbers is None else map(self._checked, numbers)
        for frame in self._reader.read(wanted, color and not (self.depth or self.bits)):
            shown = self.shown(frame) if color else frame
            yield np.stack([shown] * 3, -1) if color and shown.ndim == 2 else shown

    def shown(self, frame: np.ndarray) -> np.ndarray:
        """A frame, or part of one, as uint8 for viewing."""
        if frame.dtype == np.uint8 and not self.depth:
            return frame
        black, white = self._levels
        levels = (frame.astype(np.float32) - black) * (255 / (white - black))
        return np.where(frame == 0, 0, np.clip(levels, 0, 255)).astype(np.uint8)

    def spread(self, count: int) -> np.ndarray:
        """The numbers of about so many frames from start to end: key frames, which are quick to read, if enough."""
        numbers = np.linspace(0, len(self) - 1, count)
        if len(keys := self._reader.index.keys) >= max(2, count / 3):
            numbers = keys[np.searchsorted(keys, numbers, "right") - 1]
        return np.unique(numbers.round().astype(int))

    def _checked(self, number: int) -> int:
        if not 0 <= number < len(self):
            raise FileError(f"{self.path}: it has {len(self)} frames, and so no frame {number}.")
        return int(number)

    @functools.cached_property
    def _levels(self) -> tuple[float, float]:
        """The values to show as black and as white. Depth is shown from just under the floor to a rearing mouse."""
        (frame,) = self.frames([len(self) // 2])
        if not self.depth:
            return 0, float(frame.max()) or 1
        middle = frame[self.height // 4 : -self.height // 4, self.width // 4 : -self.width // 4]
        floor = float(np.median(middle[middle > 0])) if middle.any() else 0
        return floor + 25, floor - 100


def open_video(
    path: str | os.PathLike[str],
    *,
    shape: tuple[int, ...] | None = None,
    depth: bool | None = None,
    variable: str | None = None,
    as_tracked: bool = False,
) -> Video:
    """Opens a raw 16-bit file (.dat, .raw), an HDF5 file, or any video that FFmpeg decodes.

    Args:
        shape: The height and width of a raw file's frames, by default 424 and 512.
        depth: By default, a video is of depth if it has one channel, whose values could be millimetres.
        variable: The data set to read, from an HDF5 file that has several videos.
        as_tracked: Gives the pictures that pose trackers see, and not those that a player shows. See `Encoded`.
    """
    source = Source(Path(path))
    source.check_exists("Name a video.")
    suffix = source.path.suffix.lower()
    reader: _Reader
    with source.reading():
        if source.container() == "hdf5" or suffix in HDF5_SUFFIXES:
            reader = Stored(source, variable)
        elif suffix in (*DATA_SUFFIXES, ".txt"):
            raise source.other_content("this is no video. Give a video, raw 16-bit frames or an HDF5 file.")
        elif suffix in RAW_SUFFIXES:
            reader = Raw(source, shape)
        else:
            reader = Encoded(source, depth=depth, as_tracked=as_tracked)
    if variable is not None and not isinstance(reader, Stored):
        raise source.error(f"only an HDF5 file has variables. Leave out {called('variable')}.")
    if shape is not None and tuple(shape) != (reader.height, reader.width):
        raise source.error(
            f"it states its own shape, {reader.height},{reader.width}. Leave out {called('shape')}."
        )
    if depth is None:
        depth = holds_depth(reader)
    report_notes([source])
    return Video(source.path, reader.height, reader.width, depth, reader)


def holds_depth(reader: _Reader) -> bool:
    """Whether its values could be millimetres: in the first frame with any, beyond a byte and within a room."""
    if not reader.deep:
        return False
    for frame in itertools.islice(reader.read(None, False), _MOST_BLANK):
        if (values := frame[(frame > 0) & (frame < 2**16 - 1)]).size:
            if not 255 < np.quantile(values, 0.999) < _FARTHEST:
                return False
            break
    # Grey video of 10 or 12 bits has the same range, but an animal's contrast in it is more than its height.
    return not (isinstance(reader, Encoded) and reader.bits < 16 and _contrast(reader) > _TALLEST)


def _contrast(reader: Encoded) -> float:
    """How far the thing that moves usually differs from the background."""
    numbers = np.unique(np.linspace(0, reader.index.count - 1, 7).astype(int))
    frames = np.array(list(reader.read(numbers, False)), np.float32)
    background = np.median(frames, 0)
    change = np.where((frames > 0) & (background > 0), np.abs(frames - background), 0)
    return float(np.median(ndimage.minimum_filter(change, (1, 5, 5)).max((1, 2))))


@contextlib.contextmanager
def video_writer(
    path: str | os.PathLike[str], fps: float, *, quality: int = 23, preset: str = "veryfast"
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields `write(picture)`. The file appears, whole, when the block ends.

    Pictures of uint8, grey (height, width) or RGB (height, width, 3), become H.264 that browsers and QuickTime
    play from a .mp4; an odd side gains a pixel. Pictures of uint16 become lossless FFV1, for a .avi or .mkv.

    Args:
        quality: H.264's rate factor, of which less is better and larger.
        preset: H.264's trade of time against size.
    """
    import av

    options = {"movflags": "+faststart"} if Path(path).suffix.lower() in (".mp4", ".mov", ".m4v") else {}
    # FFmpeg must open the file itself to move an MP4's index to the front. A path from the root names no protocol.
    with (
        replacing(path) as temporary,
        av.open(str(temporary.absolute()), "w", container_options=options) as container,
    ):

        def write(picture: np.ndarray) -> None:
            deep = picture.dtype == np.uint16
            if not deep and (picture.shape[0] % 2 or picture.shape[1] % 2):
                odd = [(0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)]
                picture = np.pad(picture, odd[: picture.ndim], "edge")
            if not container.streams.video:
                rate = Fraction(fps).limit_denominator(1001)
                if deep:
                    new = container.add_stream("ffv1", rate, {"level": "3", "g": "1"})
                else:
                    new = container.add_stream("libx264", rate, {"crf": str(quality), "preset": preset})
                codec = new.codec_context
                codec.height, codec.width = picture.shape[:2]
                codec.pix_fmt = "gray16le" if deep else "yuv420p"
            pixels = "gray16le" if deep else "gray" if picture.ndim == 2 else "rgb24"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), pixels)
            container.mux(container.streams.video[0].encode(frame))

        yield write
        if not container.streams.video:
            raise FileError(f"{path}: there are no frames to write.")
        container.mux(container.streams.video[0].encode())


def write_depth(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Writes uint16 frames raw or as FFV1, going by the suffix."""
    if path.suffix.lower() in RAW_SUFFIXES:
        with replacing(path) as temporary, temporary.open("wb") as file:
            file.writelines(frame.astype("<u2").tobytes() for frame in frames)
    else:
        with video_writer(path, fps) as write:
            for frame in frames:
                write(frame)
