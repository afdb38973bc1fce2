"""Video files that FFmpeg decodes, with frames found by their number."""

import contextlib
import dataclasses
import functools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from conjugax.io._source import Source

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".gif")
_TIMED_CONTAINERS = {"mov", "matroska"}
_DECODERS, _SHORTEST_GROUP, _LONGEST_GROUP = 3, 8, 64  # threads; and the frames that each takes at a time


@dataclasses.dataclass(frozen=True)
class _Index:
    """What the packets say of the frames, which takes no decoding."""

    count: int
    listed: int  # as many as the header promises
    dropped: int
    times: np.ndarray  # of each frame, in the stream's ticks; empty if they cannot be trusted
    keys: np.ndarray  # the frames that a decoder can start from


class Encoded:
    """The first video stream of a file."""

    def __init__(self, source: Source) -> None:
        self._source = source
        with self._opened() as (_, stream):
            rate = stream.average_rate or stream.guessed_rate
            self.fps = float(rate) if rate else None
            codec = stream.codec_context
            if codec.format is None or not codec.height:
                raise source.error("it has no frames. Copy or export it again.")
            self.height, self.width = codec.height, codec.width
            self.deep = codec.format.name.startswith("gray16")
            self._grey = "gray16le" if codec.format.components[0].bits > 8 else "gray"

    @property
    def count(self) -> int:
        return self._index.count

    @property
    def listed(self) -> int:
        return self._index.listed

    @property
    def dropped(self) -> int:
        return self._index.dropped

    @property
    def keys(self) -> np.ndarray:
        return self._index.keys

    def read(self, numbers: Iterable[int] | None, color: bool) -> Iterator[np.ndarray]:
        return self.pictures(numbers, (self.height, self.width), "rgb24" if color else self._grey)

    def pictures(
        self, numbers: Iterable[int] | None, shape: tuple[int, ...], pixels: str
    ) -> Iterator[np.ndarray]:
        """The frames of those numbers, or all, in that shape and that FFmpeg pixel format."""
        from av.video.reformatter import VideoReformatter

        convert = VideoReformatter().reformat
        with self._opened() as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            for frame in self._all(container) if numbers is None else self._chosen(container, numbers):
                yield convert(frame, shape[1], shape[0], pixels, interpolation="AREA").to_ndarray().copy()

    def _all(self, container: "av.container.InputContainer") -> Iterator["av.VideoFrame"]:
        stream = container.streams.video[0]
        if stream.codec_context.name == "ffv1" and np.diff([*self.keys, self.count]).max() <= _LONGEST_GROUP:
            return _in_parallel(container.demux(stream), stream)
        return container.decode(stream)

    def _chosen(
        self, container: "av.container.InputContainer", numbers: Iterable[int]
    ) -> Iterator["av.VideoFrame"]:
        """Decodes onwards to each frame, unless it is past or a key frame lies on the way."""
        stream, times, keys = container.streams.video[0], self._index.times, self._index.keys
        # Always the first frame too: it names the encoder, whose known faults the decoder must allow for.
        frames = container.decode(stream)
        frame, place = next(frames, None), 0
        for number in numbers:
            key = keys[np.searchsorted(keys, number, "right") - 1]
            if number < place or key > place + 1:
                container.seek(int(times[key]) if key else 0, stream=stream)
                frames, place = container.decode(stream), -1
            while place < number and (frame := next(frames, None)) is not None:
                place = int(np.searchsorted(times, frame.pts or 0)) if len(times) else place + 1
            if frame is None:
                raise self._source.error(f"its frame {number} cannot be read. Copy or export it again.")
            yield frame

    @functools.cached_property
    def _index(self) -> _Index:
        with self._opened() as (container, stream):
            stamps, keyed, packets, end = [], [], 0, 0.0
            for packet in container.demux():
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None:
                    end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.size and packet.stream is stream:
                    packets += 1
                    if not packet.is_discard:
                        stamps.append(stamp)
                        keyed.append(packet.is_keyframe)
            if not stamps:
                raise self._source.error("it has no frames. Copy or export it again.")
            fps, count = self.fps or 0, len(stamps)
            if stream.frames:  # An AVI counts the frames that the camera dropped, which have no packet.
                short = stream.frames - max(packets, round(end * fps))
            else:
                short = int(((container.duration or 0) / 1e6 - end) * fps) - 1
            listed = count + max(0, short)
            if None in stamps or len(set(stamps)) < count:
                return _Index(count, listed, 0, np.empty(0), np.zeros(1, int))
            times = np.sort(np.array(stamps))
            steps = np.diff(times)
            dropped = int(np.maximum(np.round(steps / np.median(steps)) - 1, 0).sum()) if count > 1 else 0
            # Other containers guess at the times of frames that are stored out of order.
            timed = _TIMED_CONTAINERS.intersection(container.format.name.split(","))
            if not (timed or (container.format.name == "avi" and not stream.codec_context.has_b_frames)):
                return _Index(count, listed, dropped, np.empty(0), np.zeros(1, int))
            keys = np.union1d([0], np.searchsorted(times, np.array(stamps)[keyed]))
            return _Index(count, listed, dropped, times, keys)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple["av.container.InputContainer", "av.VideoStream"]]:
        import av

        # An open file, since FFmpeg would take a name as an address; and no other, since a playlist can name more.
        with (
            self._source.reading(),
            self._source.path.open("rb") as file,
            av.open(file, "r", options={"protocol_whitelist": "none"}) as container,
        ):
            if not container.streams.video:
                raise self._source.error("it holds no pictures. Give a video.")
            yield container, container.streams.video[0]


def _in_parallel(packets: Iterable["av.Packet"], stream: "av.VideoStream") -> Iterator["av.VideoFrame"]:
    """Decodes FFV1 from several key frames at once. It is slow, and as usually written FFmpeg gives it one core."""
    import av

    header = stream.codec_context.extradata, stream.codec_context.width, stream.codec_context.height

    def decode(group: list["av.Packet"]) -> list["av.VideoFrame"]:
        decoder = av.CodecContext.create("ffv1", "r")
        decoder.extradata, decoder.width, decoder.height = header
        decoder.thread_count = 1
        return [frame for packet in group for frame in decoder.decode(packet)]

    def groups() -> Iterator[list["av.Packet"]]:
        group: list[av.Packet] = []
        for packet in filter(lambda packet: packet.size, packets):
            if packet.is_keyframe and len(group) >= _SHORTEST_GROUP:
                yield group
                group = []
            group.append(packet)
        yield group

    with ThreadPoolExecutor(_DECODERS) as pool:
        pending: deque[Future[list[av.VideoFrame]]] = deque()
        for group in groups():
            pending.append(pool.submit(decode, group))
            if len(pending) > _DECODERS:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
