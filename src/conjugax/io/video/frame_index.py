"""Which frames a video track holds and when each was taken, found from its packets with almost no decoding."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import numpy as np

from conjugax.io.source import Source
from conjugax.io.stamps import checked_times

if TYPE_CHECKING:
    import av

Opener = Callable[[], AbstractContextManager[tuple["av.container.InputContainer", "av.VideoStream"]]]

_TRIAL_PACKETS = 16
_NO_TIMESTAMPS = 0x80  # FFmpeg's AVFMT_NOTIMESTAMPS
_CODEC_DELAY = 0.25  # seconds. An earlier start than this is not one that the writer meant.
_MOST_TIES = 0.1  # If more stamps are equal, their ticks are too coarse for the rate.


@dataclasses.dataclass(frozen=True)
class FrameIndex:
    """The frames that a decoder gives, in the order in which it gives them.

    Attributes:
        listed: As many as the header promises, which is more than `count` if the file is cut short.
        fps: The rate that the header states.
        times: When each was taken, in seconds; None if the file does not say.
        stamps: The same in the track's own ticks; None unless a frame can be sought and known by its stamp.
        keys: The frames from which a decoder is said to be able to start.
    """

    count: int
    listed: int
    fps: float | None = None
    times: np.ndarray | None = None
    stamps: np.ndarray | None = None
    keys: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(1, int))


def index_frames(source: Source, opened: Opener, decoded: list[int | None] | None = None) -> FrameIndex:
    """Reads through a track's packets.

    Args:
        decoded: The stamps of all the frames, if they have been decoded already.
    """
    if decoded is None:
        decoded = _decoded_stamps(opened)
    with opened() as (container, stream):
        stamps, key_stamps, end = _packet_stamps(source, container, stream)
        if decoded is not None:
            stamps = decoded
        if not stamps:
            raise source.error("it has no frames. Copy or export it again.")
        count = len(stamps)
        # A bare stream's rate is FFmpeg's default or the encoder's, and not the camera's.
        if container.format.flags & _NO_TIMESTAMPS or container.format.name.endswith("_pipe"):
            return FrameIndex(count, count)
        rate = stream.guessed_rate or stream.average_rate
        fps = float(rate) if rate else None
        listed = count + max(0, round((_promised_end(container, stream) - end) * (fps or 0)) - 1)
        if None in stamps:
            return FrameIndex(count, listed, fps)
        ticks = np.sort(np.array(stamps))
        times = _seconds(ticks, container, stream, fps)
        if times is not None:
            times = checked_times(source, times)
        # Other containers seek only roughly, or guess the stamps of frames that are stored out of order.
        in_order = container.format.name == "avi" and not stream.codec_context.has_b_frames
        if not (_has_timeline(container) or in_order) or not np.diff(ticks).all():
            return FrameIndex(count, listed, fps, times)
        keys = np.union1d([0], np.flatnonzero(np.isin(ticks, key_stamps)))
        return FrameIndex(count, listed, fps, times, ticks, keys)


def packets(container: "av.container.InputContainer", stream: "av.VideoStream") -> Iterator["av.Packet"]:
    """The track's packets from here on, less the empty ones."""
    for packet in container.demux(stream):
        if packet.size:
            packet.pts = _stamp(packet, container)
            yield packet


def decode(stream: "av.VideoStream", coded: Iterable["av.Packet"]) -> Iterator["av.VideoFrame"]:
    """The frames in these packets. A recording that starts between two key frames begins at the next one."""
    import av

    started = False
    for packet in itertools.chain(coded, [None]):
        try:
            frames = stream.codec_context.decode(packet)
        except av.InvalidDataError:
            if started:
                raise
        else:
            started = started or bool(frames)
            yield from frames


def _decoded_stamps(opened: Opener) -> list[int | None] | None:
    """Every frame's stamp, by decoding; or None if the first packets show that each packet is a frame.

    They are not if a frame's two fields are stored apart, or if a cut has lost what the first frames refer to.
    """
    with opened() as (container, stream):
        trial = list(itertools.islice(packets(container, stream), _TRIAL_PACKETS))
        if sum(1 for _ in decode(stream, trial)) == sum(not packet.is_discard for packet in trial):
            return None
    with opened() as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        return [frame.pts for frame in decode(stream, packets(container, stream))]


def _packet_stamps(
    source: Source, container: "av.container.InputContainer", stream: "av.VideoStream"
) -> tuple[list[int | None], list[int], float]:
    """The stamps of the packets that an edit list keeps, those of the key frames, and when the last track ends."""
    stamps: list[int | None] = []
    key_stamps = []
    end = 0.0
    previous = -np.inf
    can_restart = not _has_timeline(container)
    for packet in container.demux():
        stamp = _stamp(packet, container)
        if stamp is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        if not packet.size or packet.stream is not stream or packet.is_discard:
            continue
        if can_restart and packet.dts is not None:
            if packet.dts < previous:
                raise source.error(
                    f"its timestamps go back at frame {len(stamps)}, as when files are joined end to end. "
                    "Rewrite it with `ffmpeg -i OLD -c copy NEW.mp4`."
                )
            previous = packet.dts
        stamps.append(stamp)
        if packet.is_keyframe and stamp is not None:
            key_stamps.append(stamp)
    return stamps, key_stamps, end


def _stamp(packet: "av.Packet", container: "av.container.InputContainer") -> int | None:
    """An AVI stores only each packet's place, which counts the frames that the camera dropped."""
    return packet.dts if packet.pts is None or container.format.name == "avi" else packet.pts


def _promised_end(container: "av.container.InputContainer", stream: "av.VideoStream") -> float:
    if container.format.name == "avi" and stream.time_base:
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / 1e6


def _has_timeline(container: "av.container.InputContainer") -> bool:
    """Whether its stamps count from a start that its writer chose, as in MP4, QuickTime and Matroska."""
    return not {"mov", "matroska"}.isdisjoint(container.format.name.split(","))


def _seconds(
    ticks: np.ndarray, container: "av.container.InputContainer", stream: "av.VideoStream", fps: float | None
) -> np.ndarray | None:
    """Rising times, freed of the rounding to ticks if the header's rate explains them all."""
    repeats = np.arange(len(ticks)) - np.searchsorted(ticks, ticks)
    if len(ticks) < 2 or np.mean(repeats > 0) > _MOST_TIES or not stream.time_base:
        return None
    tick = float(stream.time_base)
    times = ticks * tick + repeats * 1e-6
    # The clock of a camcorder's stream starts anywhere, and players show the time since then.
    start = (container.start_time or 0) / 1e6
    if container.format.name != "avi" and not (_has_timeline(container) and start > _CODEC_DELAY):
        times = np.round(times - min(start, times[0]), 6)
    if not fps:
        return times
    steady = times[0] + np.arange(len(times)) / fps
    return steady if np.abs(times - steady).max() < min(tick, 0.5 / fps) else times
