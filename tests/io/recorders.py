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
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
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
    """Matroska as k4arecorder lays it out, with an IMU track. `tracks` has the frames of COLOR, DEPTH or IR."""
    entries, pictures = [], []
    for number, (title, frames) in enumerate(tracks.items(), 1):
        _, height, width = frames.shape
        code = b"YUY2" if title == "COLOR" else b"b16g"
        header = struct.pack("<IiiHH4sI16x", 40, width, height, 1, 16, code, 2 * width * height)
        size = _element(0xE0, _element(0xB0, width), _element(0xBA, height))
        entries.append(
            _track(
                number,
                1,
                title,
                "V_MS/VFW/FOURCC",
                _element(0x63A2, header),
                _element(0x23E383, 33_333_333),
                size,
            )
        )
        pictures.append((frames.astype(np.uint16) * 256 + 128 if title == "COLOR" else frames).astype(">u2"))
    entries.append(_track(len(tracks) + 1, 17, "IMU", "S_K4A/IMU"))
    tags = []
    if "DEPTH" in tracks:
        target = _element(0x63C0, _element(0x63C5, list(tracks).index("DEPTH") + 1))
        mode = _element(0x67C8, _element(0x45A3, "K4A_DEPTH_MODE"), _element(0x4487, "NFOV_2X2BINNED"))
        tags.append(_element(0x7373, target, mode))
    clusters = []
    for number, frames in enumerate(zip(*pictures, strict=True)):
        payloads = [*(frame.tobytes() for frame in frames), bytes(40)]
        blocks = [_element(0xA3, bytes([0x81 + at, 0, 0, 0x80]), each) for at, each in enumerate(payloads)]
        clusters.append(_element(0x1F43B675, _element(0xE7, round(number * 1e6 / 30)), *blocks))
    calibration = [_element(0x466E, "calibration.json"), _element(0x4660, "application/octet-stream")]
    segment = [
        _element(0x1549A966, _element(0x2AD7B1, 1000)),
        _element(0x1654AE6B, *entries),
        _element(0x1941A469, _element(0x61A7, *calibration, _element(0x465C, "{}"), _element(0x46AE, 1))),
        _element(0x1254C367, *tags),
    ]
    path.write_bytes(
        _element(0x1A45DFA3, _element(0x4282, "matroska")) + _element(0x18538067, *segment, *clusters)
    )
    return path


def _track(number, kind, title, codec, *more):
    fields = {0xD7: number, 0x73C5: number, 0x83: kind, 0x536E: title, 0x86: codec}
    return _element(0xAE, *(_element(*field) for field in fields.items()), *more)


def _element(name, *parts):
    """An EBML element of whole numbers, text and other elements."""
    body = b"".join(
        part.to_bytes(8) if isinstance(part, int) else part.encode() if isinstance(part, str) else part
        for part in parts
    )
    return name.to_bytes((name.bit_length() + 7) // 8) + (1 << 56 | len(body)).to_bytes(8) + body
