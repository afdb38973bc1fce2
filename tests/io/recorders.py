"""Small video files, laid out as cameras and editors write them."""

import struct
from fractions import Fraction

import av
import numpy as np

# Frame n has a white line in column n, on a texture that drifts, so that each frame depends on the last.
_TEXTURE = np.random.default_rng(0).integers(0, 60, (48, 64))
GREYS = np.uint8([np.roll(_TEXTURE, n, 0) + 180 * np.eye(64)[n] for n in range(60)])


def numbers_of(frames):
    """Which of `GREYS` these are."""
    return [int(frame.mean(0).argmax()) for frame in frames]


def record(path, frames=GREYS, codec="libx264", *, times=None, fps=30, options=None, aspect=None, bits=16):
    """Writes uint8 frames, or uint16 ones of so many bits without loss. `times` are in seconds."""
    deep = frames.dtype == np.uint16
    tick = Fraction(1, fps) if times is None or path.suffix == ".avi" else Fraction(1, 6000)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("ffv1" if deep else codec, fps, {"g": "12", **(options or {})})
        stream.height, stream.width = frames.shape[1:]
        stream.pix_fmt = f"gray{bits}le" if deep else "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.time_base = tick
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for number, picture in enumerate(frames):
            frame = (
                _deep_frame(picture, stream.pix_fmt) if deep else av.VideoFrame.from_ndarray(picture, "gray")
            )
            frame.time_base = tick
            frame.pts = number if times is None else round(times[number] / tick)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def _deep_frame(picture, pixels):
    frame = av.VideoFrame(picture.shape[1], picture.shape[0], pixels)
    padded = np.zeros((picture.shape[0], frame.planes[0].line_size // 2), "<u2")
    padded[:, : picture.shape[1]] = picture
    frame.planes[0].update(padded)
    return frame


def copy(old, new, first=0, shift=0):
    """Copies the packets from the one numbered `first`, as `ffmpeg -c copy` does, `shift` seconds later."""
    with av.open(str(old)) as source, av.open(str(new), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in [each for each in source.demux(video=0) if each.size][first:]:
            packet.pts += round(shift / packet.time_base)
            packet.dts += round(shift / packet.time_base)
            packet.stream = stream
            target.mux(packet)
    return new


def set_matrix(path, a, b, c, d):
    """Makes an MP4's track header show the pixel (x, y) at (a x + c y, b x + d y), as ISO 14496-12 has it."""
    content = bytearray(path.read_bytes())
    place = content.rindex(b"tkhd") + 44
    struct.pack_into(">9i", content, place, a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)
    path.write_bytes(content)
    return path


def azure_kinect(path, tracks):
    """A Matroska file with the titles and tags of k4arecorder. `tracks` has the frames of COLOR, DEPTH or IR."""
    with av.open(str(path), "w") as file:
        streams = {title: file.add_stream("mjpeg" if title == "COLOR" else "ffv1", 30) for title in tracks}
        for title, stream in streams.items():
            stream.height, stream.width = tracks[title].shape[1:]
            stream.pix_fmt = "yuvj422p" if title == "COLOR" else "gray16le"
            stream.metadata["title"] = title
            if title == "DEPTH":
                stream.metadata["K4A_DEPTH_MODE"] = "NFOV_2X2BINNED"
        for pictures in zip(*tracks.values(), strict=True):
            for picture, stream in zip(pictures, streams.values(), strict=True):
                frame = av.VideoFrame.from_ndarray(picture, "gray" if picture.itemsize == 1 else "gray16le")
                file.mux(stream.encode(frame))
        for stream in streams.values():
            file.mux(stream.encode())
    return path
