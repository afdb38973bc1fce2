"""Video as cameras and editors write it: the right track, pictures, frames and times."""

import itertools
from fractions import Fraction

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from conjugax.errors import ConjugaxWarning, FileError
from conjugax.io import read_sequences
from conjugax.io.timeline import Timeline
from conjugax.io.video.crops import holds_video
from conjugax.io.video.frames import open_video
from tests.io.recorders import GREYS, azure_kinect, copy, numbers_of, record, set_matrix

DEPTHS = np.uint16(600) + GREYS
KEPT = np.array([*range(20), *range(27, 67)])


def assert_seeking_gives_what_reading_does(video):
    frames = np.stack(list(video.frames()))
    assert len(frames) == len(video)
    for numbers in (range(0, len(video), 13), [len(video) - 1, 25, 24, 24, 0], [37]):
        assert_array_equal(list(video.frames(numbers)), frames[list(numbers)])


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.MTS", "libx264"),
        ("a.m2ts", "libx264"),
        ("a.WMV", "wmv2"),
        ("a.flv", "libx264"),
        ("a.MOV", "mpeg4"),
    ],
)
def test_cameras_files_are_videos_that_start_at_zero(tmp_path, name, codec):
    path = record(tmp_path / name, codec=codec)
    assert holds_video(path)
    video = open_video(path)
    assert (video.fps, video.listed, numbers_of(video.frames())) == (30, 60, list(range(60)))
    assert_allclose(video.times, np.arange(60) / 30, atol=1e-3)
    assert_seeking_gives_what_reading_does(video)
    assert read_sequences(tmp_path)[0].values.shape == (60, 48, 64)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.H264", "libx264"), ("a.hevc", "libx265"), ("a.mjpeg", "mjpeg")]
)
def test_a_bare_stream_has_no_rate(tmp_path, name, codec):
    path = record(
        tmp_path / name, codec=codec, options={"x265-params": "log-level=0"} if "265" in codec else {}
    )
    assert holds_video(path)
    video = open_video(path)
    assert (video.fps, video.times, numbers_of(video.frames())) == (None, None, list(range(60)))
    assert_seeking_gives_what_reading_does(video)


def test_the_rate_is_that_of_the_frames_and_not_of_the_headers_ticks(tmp_path):
    path = record(tmp_path / "a.avi", times=np.arange(60) / 30, fps=600)
    video = open_video(path)
    assert (video.fps, len(video), video.listed) == (30, 60, 60)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.mts", "libx264"), ("a.avi", "mjpeg")]
)
def test_dropped_frames_leave_a_gap_in_the_times_and_are_no_sign_of_a_short_file(tmp_path, name, codec):
    video = open_video(record(tmp_path / name, codec=codec, times=KEPT / 30))
    assert (video.fps, len(video), video.listed) == (30, 60, 60)
    assert_array_equal(Timeline.of(video.times).recorded, KEPT)


def test_a_sequence_has_a_missing_frame_and_a_time_for_each_that_was_dropped(tmp_path):
    with pytest.warns(ConjugaxWarning, match="7 dropped frames"):
        (sequence,) = read_sequences(record(tmp_path / "a.mp4", times=KEPT / 30))
    assert numbers_of(sequence.values[KEPT]) == list(range(60))
    assert np.isnan(sequence.values[20:27]).all()
    assert_allclose(sequence.index["time"], np.arange(67) / 30, atol=1e-6)


def test_a_packet_that_holds_no_frame_becomes_a_gap(tmp_path):
    """MPEG-4 encoders mark a skipped frame with a packet that says it is not coded."""
    whole = record(tmp_path / "a.avi", codec="mpeg4", options={"g": "1"})
    with av.open(str(whole)) as source, av.open(str(tmp_path / "b.avi"), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        for number, packet in enumerate(each for each in source.demux() if each.size):
            # A start code; then a P frame, no whole seconds, a marker, 5 bits of time, a marker, and "not coded".
            kept = av.Packet(b"\0\0\1\xb6\x55\x4f") if number == 40 else packet
            kept.pts = kept.dts = number
            kept.time_base = Fraction(1, 30)
            kept.stream = stream
            target.mux(kept)
    with pytest.warns(ConjugaxWarning):
        (sequence,) = read_sequences(tmp_path / "b.avi")
    assert np.flatnonzero(np.isnan(sequence.values[:, 0, 0])).tolist() == [40]
    assert numbers_of(sequence.values[41:]) == list(range(41, 60))


def test_jitter_and_a_change_of_rate_are_kept_and_are_no_gaps(tmp_path):
    jittery = np.arange(60) / 30 + np.append(0, np.random.default_rng(0).uniform(-0.006, 0.006, 59))
    slowing = np.append(np.arange(120) / 30, 4 + np.arange(60) / 20)
    for times in (jittery, slowing):
        video = open_video(record(tmp_path / "a.mp4", np.resize(GREYS, (len(times), 48, 64)), times=times))
        assert_allclose(video.times, times, atol=1e-4)
        assert (video.fps, Timeline.of(video.times).dropped) == (30, None)


def test_a_late_start_is_kept_unless_it_is_a_camcorders_arbitrary_clock(tmp_path):
    whole = record(tmp_path / "a.mp4")
    for name, start in [("b.mkv", 5), ("b.mp4", 5), ("b.mts", 0)]:
        video = open_video(copy(whole, tmp_path / name, shift=5))
        assert (video.times[0], video.listed) == (pytest.approx(start, abs=1e-3), 60)


def test_frames_that_an_edit_list_hides_are_left_out(tmp_path):
    video = open_video(copy(record(tmp_path / "a.mp4"), tmp_path / "b.mp4", shift=-17 / 30))
    assert (video.listed, video.times[0], numbers_of(video.frames())) == (43, 0, list(range(17, 60)))
    assert_seeking_gives_what_reading_does(video)


def test_files_that_were_joined_end_to_end_are_refused(tmp_path):
    (tmp_path / "both.mts").write_bytes(2 * record(tmp_path / "a.mts").read_bytes())
    with pytest.raises(FileError, match="timestamps go back at frame 60"):
        len(open_video(tmp_path / "both.mts"))


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
@pytest.mark.parametrize("name", ["a.mts", "a.h264", "a.mkv", "a.avi"])
def test_a_damaged_file_gives_a_message_or_a_time_for_each_frame(tmp_path, name):
    path = record(tmp_path / name, GREYS[:30])
    content = np.frombuffer(path.read_bytes(), np.uint8)
    random = np.random.default_rng(0)
    for start in random.integers(0, len(content), 10):
        damaged = content.copy()
        damaged[start : start + 200] = random.integers(0, 256)
        for each in (damaged, content[:start], content[start:]):
            path.write_bytes(each.tobytes())
            try:
                video = open_video(path)
                count = len(list(video.frames()))
            except FileError as error:
                message = str(error)
            else:
                assert count == len(video)
                assert video.times is None or (len(video.times) == count and np.diff(video.times).min() > 0)
                continue
            assert message.startswith(str(path))


def test_a_playlist_cannot_make_another_file_be_read(tmp_path):
    record(tmp_path / "a.mp4")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with av.open(str(tmp_path / "list.mp4")) as unguarded:
        assert unguarded.streams.video
    with pytest.raises(FileError, match=r"list\.mp4"):
        open_video(tmp_path / "list.mp4")


def test_a_stream_that_is_refreshed_in_stripes_can_be_sought_in(tmp_path):
    path = record(tmp_path / "a.mp4", options={"x264-params": "intra-refresh=1:bframes=0:ref=1"})
    assert_seeking_gives_what_reading_does(open_video(path))


@pytest.mark.parametrize("name", ["cut.mkv", "cut.mts"])
def test_frames_that_refer_to_what_was_cut_off_are_not_counted(tmp_path, name):
    options = {"x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0:keyint=14:repeat-headers=1"}
    whole = record(tmp_path / "a.mp4", options=options)
    with av.open(str(whole)) as file:
        second_key = [number for number, each in enumerate(file.demux()) if each.is_keyframe][1]
    video = open_video(copy(whole, tmp_path / name, second_key))
    assert len(video) == 46 < 60 - second_key
    assert numbers_of(video.frames()) == list(range(14, 60))
    assert_seeking_gives_what_reading_does(video)


@pytest.mark.parametrize(
    "matrix",
    [(a, 0, 0, d) for a, d in itertools.product([1, -1], repeat=2)]
    + [(0, b, c, 0) for b, c in itertools.product([1, -1], repeat=2)],
)
def test_pictures_are_turned_and_mirrored_as_the_file_says(tmp_path, matrix):
    path = record(tmp_path / "a.mp4", GREYS[:2])
    stored = next(open_video(path).frames())
    a, b, c, d = matrix
    y, x = np.indices(stored.shape)
    across, down = a * x + c * y, b * x + d * y
    shown = np.zeros((np.ptp(down) + 1, np.ptp(across) + 1), np.uint8)
    shown[down - down.min(), across - across.min()] = stored

    video = open_video(set_matrix(path, *matrix))
    assert (video.height, video.width) == shown.shape
    assert_array_equal(next(video.frames()), shown)
    assert_allclose(read_sequences(path)[0].values[0], shown / 255, atol=0.01)
    # OpenCV turns clockwise by the matrix's angle, and does nothing else.
    clockwise = round(np.arctan2(b, a) / (np.pi / 2))
    assert_array_equal(next(open_video(path, as_tracked=True).frames()), np.rot90(stored, -clockwise))


def test_pixels_are_made_square_except_for_a_trackers_coordinates(tmp_path):
    path = record(tmp_path / "a.mp4", aspect=Fraction(3, 2))
    (frame,) = open_video(path).frames([40])
    assert (frame.shape, numbers_of([frame])) == ((48, 96), [60])
    assert numbers_of(open_video(path, as_tracked=True).frames([40])) == [40]


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_depth_keeps_its_millimetres_in_any_number_of_bits(tmp_path, bits):
    path = record(tmp_path / "a.mkv", DEPTHS, bits=bits)
    video = open_video(path)
    assert video.depth
    assert_array_equal(list(video.frames()), DEPTHS)
    assert_allclose(read_sequences(path)[0].values * 65535, DEPTHS, atol=0.01)


def test_grey_video_of_twelve_bits_is_not_depth(tmp_path):
    frames = np.full((8, 48, 64), 3000, np.uint16)
    for number, frame in enumerate(frames):
        frame[20:30, 7 * number : 7 * number + 10] = 500
    path = record(tmp_path / "a.mkv", frames, bits=12)
    assert not open_video(path).depth
    assert_allclose(read_sequences(path)[0].values, frames / 4095, atol=1e-3)


def test_an_azure_kinect_gives_its_depth_and_neither_its_colour_nor_its_infrared(tmp_path):
    colour, infrared = GREYS[:, :32], DEPTHS[::-1].copy()
    path = azure_kinect(tmp_path / "a.mkv", {"COLOR": colour, "IR": infrared, "DEPTH": DEPTHS})
    video = open_video(path)
    assert (video.depth, video.fps) == (True, 30)
    assert_array_equal(list(video.frames()), DEPTHS)
    assert_seeking_gives_what_reading_does(video)
    assert_allclose(read_sequences(path)[0].values * 65535, DEPTHS, atol=0.01)
    for first in (open_video(path, depth=False), open_video(path, as_tracked=True)):
        assert (first.depth, first.height) == (False, 32)
    assert not open_video(azure_kinect(tmp_path / "passive.mkv", {"IR": infrared})).depth


def test_other_tracks_and_other_videos_are_not_passed_over_in_silence(tmp_path):
    path = azure_kinect(tmp_path / "a.mkv", {"COLOR": GREYS, "IR": DEPTHS})
    with pytest.warns(ConjugaxWarning, match="2 video tracks, and only number 1 is read"):
        assert not open_video(path).depth
    np.save(tmp_path / "b.npy", GREYS[0] / 255)
    with pytest.warns(ConjugaxWarning, match=r"a\.mkv: left out, as it is a video among other data"):
        assert [each.name for each in read_sequences(tmp_path)] == ["b"]
    (tmp_path / "norpix.seq").write_bytes(bytes(2000))
    assert holds_video(tmp_path / "norpix.seq")
    with pytest.raises(FileError, match="Export it from there"):
        open_video(tmp_path / "norpix.seq")


@pytest.mark.parametrize(
    ("name", "frames", "fps", "size"),
    [
        ("pi.h264", 300, None, (240, 320)),
        ("remux.avi", 2000, 30, (240, 320)),
        ("anamorphic.mp4", 300, 30, (240, 320)),
        ("cam.wmv", 300, 30, (240, 320)),
        ("depth12.mkv", 180, 30, (96, 160)),
        ("refresh.mp4", 180, 30, (96, 160)),
        ("trimmed_open.mkv", 132, 30, (96, 160)),
    ],
)
def test_the_files_that_went_wrong(shared_data, name, frames, fps, size):
    video = open_video(shared_data / "cases/video" / name)
    assert (len(video), video.listed, video.fps, (video.height, video.width)) == (frames, frames, fps, size)
    assert video.depth == ("depth" in name)
    if frames < 300:
        assert_seeking_gives_what_reading_does(video)
