"""Videos of every format, read and written a frame at a time."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from scipy import ndimage

from conjugax.errors import FileError
from conjugax.io.files import DATA_SUFFIXES
from conjugax.io.source import Source, report_notes
from conjugax.io.timeline import Timeline
from conjugax.io.video.encoded import Encoded
from conjugax.io.video.stacks import HDF5_SUFFIXES, RAW_SUFFIXES, Raw, Stored
from conjugax.runtime.atomic import replacing

_FARTHEST, _TALLEST = 10_000, 200  # millimetres
_MOST_BLANK = 30  # frames, as a camera starts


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
    _reader: Encoded | Raw | Stored = dataclasses.field(repr=False)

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
            if color:
                frame = (
                    self.shown(frame) if frame.ndim == 3 else np.repeat(self.shown(frame)[..., None], 3, -1)
                )
            yield frame

    def shown(self, frame: np.ndarray) -> np.ndarray:
        """A frame, or part of one, as uint8 for viewing."""
        if frame.dtype == np.uint8 and not self.depth:
            return frame
        black, white = self._levels
        levels = (frame.astype(np.float32) - black) * (255 / (white - black))
        return np.clip(levels, 0, 255).astype(np.uint8) * (frame != 0)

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
    if not source.path.is_file():
        raise source.error(
            f"{'this is a folder' if source.path.is_dir() else 'there is no such file'}. Name a video."
        )
    suffix = source.path.suffix.lower()
    reader: Encoded | Raw | Stored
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
        raise source.error("only an HDF5 file has variables. Leave out --variable.")
    if shape is not None and tuple(shape) != (reader.height, reader.width):
        raise source.error(f"it states its own shape, {reader.height},{reader.width}. Leave out --shape.")
    if depth is None:
        depth = holds_depth(reader)
    report_notes([source])
    return Video(source.path, reader.height, reader.width, depth, reader)


def holds_depth(reader: Encoded | Raw | Stored) -> bool:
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

    # FFmpeg must open the file itself to move an MP4's index to the front. A path from the root names no protocol.
    with (
        replacing(path) as temporary,
        av.open(str(temporary.absolute()), "w", container_options=_fast_start(temporary)) as container,
    ):

        def write(picture: np.ndarray) -> None:
            deep = picture.dtype == np.uint16
            if not deep and (picture.shape[0] % 2 or picture.shape[1] % 2):
                odd = [(0, side % 2 * (axis < 2)) for axis, side in enumerate(picture.shape)]
                picture = np.pad(picture, odd, "edge")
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


def _fast_start(path: Path) -> dict[str, str]:
    return {"movflags": "+faststart"} if path.suffix.lower() in (".mp4", ".mov", ".m4v") else {}
