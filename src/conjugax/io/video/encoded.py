"""Video files that FFmpeg decodes, with frames found by their number."""

import contextlib
import dataclasses
import functools
import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from conjugax.io.files import FOREIGN_SUFFIXES
from conjugax.io.source import Source
from conjugax.io.video.frame_index import FrameIndex, decode, index_frames, packets

if TYPE_CHECKING:
    import av

_DECODERS = 3  # threads
_SHORTEST_GROUP = 8  # frames that a thread takes at a time
_LONGEST_GROUP = 64
_ATTACHED_PICTURE = 0x400  # FFmpeg's AV_DISPOSITION_ATTACHED_PIC
# The focal length in pixels, by the width of each depth mode. Two are binned 2 × 2.
_AZURE_KINECT_FOCAL_LENGTHS = {640: 504.0, 1024: 504.0, 320: 252.0, 512: 252.0}


class Encoded:
    """One video track of a file: its depth track if it has one, and otherwise its first.

    Pictures are as a player shows them: turned and mirrored as the file says, with square pixels.

    Args:
        depth: False takes the first track, whatever the others hold.
        as_tracked: Reads as OpenCV does, and so the pose trackers: the first track, turned, but neither mirrored
            nor stretched.

    Attributes:
        bits: Of each pixel, if it has one channel of more than 8; otherwise 0.
        deep: Whether its pixels could be distances.
        focal_length: In pixels, if the file names its depth camera.
    """

    def __init__(self, source: Source, *, depth: bool | None = None, as_tracked: bool = False) -> None:
        if source.path.suffix.lower() in FOREIGN_SUFFIXES:
            raise source.error("only its camera's software reads it. Export it from there as .avi or .mp4.")
        self._source = source
        self._wants_depth = depth is not False and not as_tracked
        with self._opened() as (container, stream):
            first = next(decode(stream, packets(container, stream)), None)
            if first is None:
                raise source.error("it has no frames. Copy or export it again.")
            self.bits = _grey_bits(first.format)
            self.deep = bool(self.bits) and _title(stream) != "IR"
            self._grey = "gray16le" if first.format.components[0].bits > 8 else "gray"
            self._turns, self._mirrored = _orientation(first, as_tracked)
            aspect = 1 if as_tracked else stream.sample_aspect_ratio or 1
            self.height, self.width = self._turned((first.height, round(first.width * aspect)))
            is_azure = "K4A_DEPTH_MODE" in stream.metadata
            self.focal_length = _AZURE_KINECT_FOCAL_LENGTHS.get(first.width) if is_azure else None
            tracks = _tracks(container)
            if len(tracks) > 1 and not as_tracked and not any(_title(each) == "DEPTH" for each in tracks):
                source.caution(
                    f"it has {len(tracks)} video tracks, and only number {tracks.index(stream) + 1} is read."
                )

    @functools.cached_property
    def index(self) -> FrameIndex:
        return index_frames(self._source, self._opened)

    def read(self, numbers: Iterable[int] | None, color: bool) -> Iterator[np.ndarray]:
        """The frames of those numbers, or all. Those of one channel keep their own values."""
        shape = self.height, self.width
        if self.bits and not color:
            # Between a distance and a hole there is no mean.
            return self.pictures(numbers, shape, f"gray{self.bits}le", "POINT")
        return self.pictures(numbers, shape, "rgb24" if color else self._grey)

    def pictures(
        self, numbers: Iterable[int] | None, shape: tuple[int, ...], pixels: str, interpolation: str = "AREA"
    ) -> Iterator[np.ndarray]:
        """The frames of those numbers, or all, in that shape and that FFmpeg pixel format."""
        from av.video.reformatter import VideoReformatter

        convert = VideoReformatter().reformat
        height, width = self._turned(shape)
        for frame in self._all() if numbers is None else self._chosen(numbers):
            scaled = convert(frame, width, height, pixels, interpolation=interpolation)
            picture = np.rot90(_array(scaled), self._turns)
            yield (picture[:, ::-1] if self._mirrored else picture).copy()

    def _turned(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[::-1] if self._turns % 2 else shape

    def _all(self) -> Iterator["av.VideoFrame"]:
        """Every frame in order. Afterwards, the index leaves out any packet that proved to hold none."""
        stamps = []
        with self._opened() as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            groups = np.diff([*self.index.keys, self.index.count])
            if stream.codec_context.name == "ffv1" and groups.max() <= _LONGEST_GROUP:
                frames = _in_parallel(packets(container, stream), stream)
            else:
                frames = decode(stream, packets(container, stream))
            for frame in frames:
                stamps.append(frame.pts)
                yield frame
        if len(stamps) != self.index.count:
            listed = self.index.listed
            self.index = dataclasses.replace(index_frames(self._source, self._opened, stamps), listed=listed)

    def _chosen(self, numbers: Iterable[int]) -> Iterator["av.VideoFrame"]:
        """Decodes onwards to each frame, unless it is past or a key frame lies on the way.

        Where a packet holds no frame, the next frame stands in for it.
        """
        keys = self.index.keys
        frames = self._from(0)
        place = -1
        frame = None
        try:
            for number in numbers:
                key = int(keys[np.searchsorted(keys, number, "right") - 1])
                if number < place or key > place + 1:
                    frames.close()
                    frames = self._from(key)
                    place = -1
                while place < number:
                    place, frame = next(frames, (number, None))
                    if place < key and key:  # The seek failed, and so would the next.
                        keys = keys[:1]
                        key = 0
                if frame is None:
                    raise self._source.error(f"its frame {number} cannot be read. Copy or export it again.")
                yield frame
        finally:
            frames.close()

    def _from(self, key: int) -> Generator[tuple[int, "av.VideoFrame | None"], None, None]:
        """Frames and their numbers from a key frame on; or from the start, if that frame is no whole picture.

        A stream that is refreshed a stripe at a time marks frames as keys that need the ones before them.
        """
        from av.video.frame import PictureType

        stamps = self.index.stamps
        with self._opened() as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            frames = decode(stream, packets(container, stream))
            if stamps is None:
                yield from enumerate(frames)
                return
            if key:
                next(frames)  # It names the encoder, whose known faults the decoder must allow for.
                container.seek(int(stamps[key]), stream=stream)
                frames = decode(stream, packets(container, stream))
                first = next((each for each in frames if (each.pts or 0) >= stamps[key]), None)
                is_whole = first is not None and first.pict_type not in (PictureType.P, PictureType.B)
                if first is None or first.pts != stamps[key] or not is_whole:
                    yield from self._from(0)
                    return
                frames = itertools.chain([first], frames)
            for frame in frames:
                yield int(np.searchsorted(stamps, frame.pts or 0)), frame

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple["av.container.InputContainer", "av.VideoStream"]]:
        import av

        # An open file, since FFmpeg would take a name as an address; and no other, since a playlist can name more.
        with (
            self._source.reading(),
            self._source.path.open("rb") as file,
            av.open(
                file, "r", container_options={"protocol_whitelist": "none"}, metadata_errors="replace"
            ) as container,
        ):
            if not (tracks := _tracks(container)):
                raise self._source.error("it holds no pictures. Give a video.")
            yield container, max(tracks, key=_depth_rank) if self._wants_depth else tracks[0]


def _tracks(container: "av.container.InputContainer") -> list["av.VideoStream"]:
    """The video tracks, less any cover picture."""
    return [each for each in container.streams.video if not each.disposition.value & _ATTACHED_PICTURE]


def _title(stream: "av.VideoStream") -> str:
    """An Azure Kinect calls its tracks COLOR, DEPTH and IR."""
    return stream.metadata.get("title", "").upper()


def _depth_rank(stream: "av.VideoStream") -> tuple[bool, bool]:
    pixels = stream.codec_context.format if stream.codec_context else None
    could_be_depth = pixels is not None and bool(_grey_bits(pixels)) and _title(stream) != "IR"
    return _title(stream) == "DEPTH", could_be_depth


def _grey_bits(pixels: "av.VideoFormat") -> int:
    bits = pixels.components[0].bits
    return bits if bits > 8 and pixels.name.startswith(f"gray{bits}") else 0


def _orientation(frame: "av.VideoFrame", as_tracked: bool) -> tuple[int, bool]:
    """The anticlockwise quarter turns that a frame's display matrix asks for, and whether to mirror it after."""
    data = frame.side_data.get("DISPLAYMATRIX")
    if data is None:
        return 0, False
    # A stored pixel (x, y) is shown at (a x + c y, b x + d y).
    (a, b), (c, d) = np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2].astype(float)
    mirrored = bool(a * d < b * c) and not as_tracked
    angle = np.arctan2(-b, -a if mirrored else a)
    return round(angle / (np.pi / 2)) % 4, mirrored


def _array(frame: "av.VideoFrame") -> np.ndarray:
    if not _grey_bits(frame.format):
        return frame.to_ndarray()
    plane = frame.planes[0]  # Older PyAV converts only 16 bits.
    return np.frombuffer(memoryview(plane), "<u2").reshape(frame.height, -1)[:, : frame.width]


def _in_parallel(coded: Iterable["av.Packet"], stream: "av.VideoStream") -> Iterator["av.VideoFrame"]:
    """Decodes FFV1 from several key frames at once. It is slow, and as usually written FFmpeg gives it one core."""
    import av

    header = stream.codec_context.extradata, stream.codec_context.width, stream.codec_context.height

    def decode_group(group: list["av.Packet"]) -> list["av.VideoFrame"]:
        decoder = av.CodecContext.create("ffv1", "r")
        decoder.extradata, decoder.width, decoder.height = header
        decoder.thread_count = 1
        return [frame for packet in group for frame in decoder.decode(packet)]

    def groups() -> Iterator[list["av.Packet"]]:
        group: list[av.Packet] = []
        for packet in coded:
            if packet.is_keyframe and len(group) >= _SHORTEST_GROUP:
                yield group
                group = []
            group.append(packet)
        yield group

    with ThreadPoolExecutor(_DECODERS) as pool:
        pending: deque[Future[list[av.VideoFrame]]] = deque()
        for group in groups():
            pending.append(pool.submit(decode_group, group))
            if len(pending) > _DECODERS:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
