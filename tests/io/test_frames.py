"""Reading and writing video a frame at a time."""

import itertools

import av
import h5py
import numpy as np
import pytest

from conjugax.errors import FileError
from conjugax.io.video.crops import holds_crops, holds_video
from conjugax.io.video.frames import open_video, video_writer, write_depth

RANDOM = np.random.default_rng(0)
# Frame n is a little lighter than the last, and has a white line in column n.
GREYS = np.uint8(
    RANDOM.integers(0, 20, (48, 64)) + np.arange(50)[:, None, None] + 180 * np.eye(50, 64)[:, None]
)
DEPTHS = np.uint16(600 + 5 * GREYS.astype(int))


def encode(path, codec, pixels, frames=GREYS, times=range(50)):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, 25, {"g": "12"})
        stream.width, stream.height, stream.pix_fmt = 64, 48, pixels
        for picture, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "gray" if picture.itemsize == 1 else "gray16le")
            frame.pts = time
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        (".mp4", "libx264"),
        (".mkv", "libx264"),
        (".avi", "libx264"),
        (".avi", "mpeg4"),
        (".mpg", "mpeg2video"),
    ],
)
def test_frames_are_found_by_number_in_any_order(tmp_path, suffix, codec):
    video = open_video(encode(tmp_path / f"a{suffix}", codec, "yuv420p"))
    assert (len(video), video.listed, video.fps, video.depth) == (50, 50, 25, False)
    np.testing.assert_allclose(video.times, np.arange(50) / 25, atol=1e-6)
    frames = np.stack(list(video.frames()))
    np.testing.assert_array_equal(frames.mean(1).argmax(1), np.arange(50))
    numbers = [5, 5, 30, 31, 49, 3, 0, 23, 24, 36]
    np.testing.assert_array_equal(list(video.frames(numbers)), frames[numbers])
    with pytest.raises(FileError, match="it has 50 frames, and so no frame 50"):
        list(video.frames([50]))


@pytest.mark.parametrize("name", ["a.dat", "a.avi", "a.mkv", "grouped.avi", "a.h5"])
def test_depth_is_read_exactly(tmp_path, name):
    path = tmp_path / name
    if name == "a.h5":
        with h5py.File(path, "w") as file:
            file.update({"session/depth": DEPTHS, "times": np.arange(50)})
    elif name == "grouped.avi":
        encode(path, "ffv1", "gray16le", DEPTHS)
    else:
        write_depth(path, DEPTHS, 30)
    assert holds_video(path)
    assert not holds_crops(path)
    video = open_video(path, shape=(48, 64))
    assert (len(video), video.depth) == (50, True)
    np.testing.assert_array_equal(list(video.frames()), DEPTHS)
    np.testing.assert_array_equal(list(video.frames([40, 13])), DEPTHS[[40, 13]])
    near, far = video.frames([15, 35], color=True)
    assert (near.dtype, near.shape) == (np.uint8, (48, 64, 3))
    assert near.mean() > far.mean()


def test_a_file_from_an_old_encoder_can_be_read_from_the_middle(shared_data):
    video = open_video(shared_data / "video/openfield/m3v1mp4.mp4")
    (sought,) = video.frames([190])
    np.testing.assert_array_equal(sought, next(itertools.islice(video.frames(), 190, None)))


def test_sixteen_bit_grey_is_told_from_depth_unless_overruled(tmp_path):
    path = encode(tmp_path / "a.mkv", "ffv1", "gray16le", GREYS * np.uint16(100) + np.uint16(20_000))
    assert not open_video(path).depth
    assert open_video(path, depth=True).depth


def test_written_colour_video_keeps_its_colours_and_has_its_index_first(tmp_path):
    with video_writer(tmp_path / "a.mp4", 30000 / 1001) as write:
        for _ in range(3):
            write(np.full((31, 45, 3), (200, 40, 90), np.uint8))
    video, content = open_video(tmp_path / "a.mp4"), (tmp_path / "a.mp4").read_bytes()
    assert (len(video), video.height, video.width, video.fps) == (3, 32, 46, pytest.approx(29.97, abs=1e-3))
    np.testing.assert_allclose(next(video.frames(color=True)).mean((0, 1)), (200, 40, 90), atol=4)
    assert content.index(b"moov") < content.index(b"mdat")


def test_an_interrupted_video_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), video_writer(tmp_path / "a.mp4", 30) as write:
        write(GREYS[0])
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_an_hdf5_file_with_two_videos_needs_a_name(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"depth": DEPTHS, "colour": np.repeat(GREYS[..., None], 3, -1)})
        file.attrs["fps"] = 15
    with pytest.raises(FileError, match="variable, as one of colour, depth"):
        open_video(tmp_path / "a.h5")
    video = open_video(tmp_path / "a.h5", variable="colour")
    assert (video.fps, video.depth) == (15, False)
    np.testing.assert_allclose(list(video.frames()), GREYS, atol=1e-3)


def test_tables_and_poses_are_not_taken_for_video(tmp_path):
    (tmp_path / "a.dat").write_text("1\t2\n3\t4\n")
    (tmp_path / "b.dat").write_text("1\t2\n3\t4\n", "utf-16")
    (tmp_path / "c.h5").write_bytes(b"not HDF5")
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update({"tracks": np.zeros((1, 2, 50, 99)), "point_scores": np.zeros((1, 50, 99))})
    assert not any(
        holds_video(path) or holds_crops(path) for path in [*tmp_path.iterdir(), tmp_path / "e.mp4"]
    )
