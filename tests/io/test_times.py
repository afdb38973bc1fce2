"""Timestamps: what they say about frames, and how each sort of file holds them."""

import warnings

import h5py
import numpy as np
import pandas as pd
import pytest

from conjugax.errors import FileError
from conjugax.io import Timeline, read_poses
from conjugax.io.labels.read import read_syllables
from conjugax.io.stamps import check_rate
from conjugax.io.timeline import count_frames
from tests.manual import pages

FRAMES = np.arange(1800)
BLOCK = np.delete(FRAMES, np.s_[700:950])


def scattered(seed, lost=250):
    return np.delete(FRAMES, 1 + np.random.default_rng(seed).choice(1798, lost, replace=False))


def noise(seed, deviation, count=1800):
    return np.random.default_rng(seed).normal(0, deviation, count)


STEADY = {
    "jitter of 8 ms": lambda seed: np.sort(FRAMES / 30 + noise(seed, 0.008)),
    "jitter within 12 ms": lambda seed: (
        FRAMES / 30 + np.random.default_rng(seed).uniform(-0.012, 0.012, 1800)
    ),
    "hundredths": lambda seed: (FRAMES / 30 + seed / 7).round(2),
    "ticks of Windows": lambda seed: (np.floor(FRAMES * 64 / 30 + seed / 7) / 64).round(3),
    "delivered in pairs": lambda seed: FRAMES // 2 / 15 + FRAMES % 2 * 0.001 * (1 + seed),
    "stalls": lambda seed: (
        np.maximum.accumulate(FRAMES / 30 + 0.12 * (50 + seed == FRAMES % 200)) + FRAMES * 1e-7
    ),
}


@pytest.mark.parametrize("stamps", STEADY.values(), ids=STEADY)
def test_jitter_is_no_gap(stamps):
    for seed in range(5):
        timeline = Timeline.of(stamps(seed))
        assert (timeline.length, timeline.dropped) == (1800, None)
        assert timeline.fps == pytest.approx(30, rel=0.002)
        np.testing.assert_array_equal(timeline.times, stamps(seed))


def test_jitter_does_not_reach_the_model():
    for seed in range(5):
        np.testing.assert_array_equal(Timeline.of(STEADY["jitter of 8 ms"](seed)).pace(), np.arange(1801))


def test_a_clock_that_wanders_has_no_gaps():
    for seed in range(5):
        assert Timeline.of(np.abs(1 / 30 + noise(seed, 0.008)).cumsum()).dropped is None


@pytest.mark.parametrize("fps", [25, 30, 30000 / 1001, 60, 120])
@pytest.mark.parametrize("jitter", [0, 0.04])
def test_dropped_frames_are_counted(fps, jitter):
    for seed, frames in enumerate(
        [BLOCK, scattered(0), scattered(1), scattered(2, 450), np.delete(FRAMES, 1)]
    ):
        times = (1.7e9 + (frames + noise(seed, jitter, len(frames))) / fps).round(3)
        np.testing.assert_array_equal(count_frames(times), frames)
        assert Timeline.of(times).fps == fps


def test_single_dropped_frames_are_found_among_jitter():
    for seed in range(5):
        frames = scattered(seed)
        for jitter in (np.random.default_rng(seed).uniform(-0.008, 0.008, 1550), noise(seed, 0.004, 1550)):
            np.testing.assert_array_equal(count_frames(frames / 30 + jitter), frames)
            assert Timeline.of(frames / 30 + jitter).fps == 30


@pytest.mark.parametrize("lost", [30, 180, 250])
def test_the_rate_is_right_where_jitter_hides_each_dropped_frame(lost):
    for seed in range(5):
        frames = scattered(seed, lost)
        timeline = Timeline.of(np.sort(frames / 30 + noise(seed, 0.008, len(frames))))
        check_rate("m.csv", timeline.fps, 30)
        assert (timeline.fps, timeline.length) == (30, 1800)
        assert np.mean(timeline.recorded == frames) > 0.98


def test_a_long_gap_is_found_among_jitter():
    for seed in range(5):
        timeline = Timeline.of(np.sort(BLOCK / 30 + noise(seed, 0.008, len(BLOCK))))
        lost = np.flatnonzero(timeline.dropped)
        assert lost[0] == 700 and abs(len(lost) - 250) <= 1 and np.ptp(lost) == len(lost) - 1


@pytest.mark.parametrize("later", [21, 15, 10, 60])
def test_a_change_of_rate_is_no_gap(later):
    times = np.r_[np.arange(1000) / 30, 1000 / 30 + np.arange(800) / later].round(4)
    timeline = Timeline.of(times)
    assert (timeline.length, timeline.fps) == (1800, 30)
    np.testing.assert_allclose(timeline.pace()[:-1] / 30, times, atol=0.2)
    np.testing.assert_allclose(timeline.frame_at(timeline.time_at([-2, 3.5, 1500.25])), [-2, 3.5, 1500.25])


def test_a_change_of_rate_among_jitter_is_no_gap():
    for seed in range(10):
        timeline = Timeline.of(np.r_[FRAMES[:900] / 30, 30 + FRAMES[:900] / 21] + noise(seed, 0.003))
        assert timeline.dropped is None
        assert round(timeline.fps) in (21, 30)


def test_the_manuals_example():
    timeline = pages.python("docs/reference/time.md").timeline
    assert (timeline.fps, timeline.length, timeline.frame_at(105)) == (30, 300, 150)


def table(tmp_path, frames=BLOCK, **columns):
    path = tmp_path / "m.csv"
    pd.DataFrame({**columns, "nose_x": 1.0 + frames, "nose_y": 2.0}).to_csv(path, index=False)
    return path


def read(path):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        return read_poses(path), " ".join(str(each.message) for each in notes)


def clock(layout, start="2024-03-01 14:00:00"):
    return lambda seconds: (pd.Timestamp(start) + pd.to_timedelta(seconds, "s")).strftime(layout)


@pytest.mark.parametrize(
    ("name", "written", "start"),
    [
        ("time", lambda seconds: seconds + 12.5, 12.5),
        ("Time (s)", lambda seconds: seconds.round(3), 0),
        ("t", lambda seconds: seconds, 0),
        ("Trial time", lambda seconds: seconds, 0),
        ("", lambda seconds: seconds, 0),
        ("timestamp", lambda seconds: seconds + 1.7e9, 1.7e9),
        ("Time Stamp (ms)", lambda seconds: (1000 * seconds).round(), 0),
        ("timestamp", lambda seconds: (1000 * seconds).round() + 5000, 5),
        ("timestamp", lambda seconds: (1e9 * seconds).astype(int) + 17 * 10**17, 1.7e9),
        ("time [µs]", lambda seconds: 1e6 * seconds, 0),
        ("time_min", lambda seconds: seconds / 60, 0),
        ("time", lambda seconds: pd.to_timedelta(seconds, "s"), 0),
        ("time", clock("%H:%M:%S.%f"), 50400),
        ("time", clock("%H:%M:%S.%f", "2024-03-01 23:59:30"), 86370),
        ("time", clock("%M:%S.%f", "2024-03-01 14:59:30"), 3570),
        ("Timestamp", clock("%Y-%m-%dT%H:%M:%S.%f+02:00"), 50400),
        ("date_time", clock("%m/%d/%Y %I:%M:%S.%f %p"), 50400),
    ],
)
def test_a_time_column_places_the_rows(tmp_path, name, written, start):
    [recording], notes = read(table(tmp_path, **{name: written(BLOCK / 30)}))
    assert recording.fps == 30 and "skip 250 frames" in notes and "left out" not in notes
    np.testing.assert_array_equal(recording.positions[BLOCK, 0, 0], 1 + BLOCK)
    assert np.isnan(recording.positions[700:950]).all()
    np.testing.assert_allclose(recording.times[BLOCK] - start, BLOCK / 30, atol=1e-3)


def test_a_unit_that_is_inferred_is_reported(tmp_path):
    assert "read as milliseconds" in read(table(tmp_path, FRAMES, time=FRAMES * 40))[1]


@pytest.mark.parametrize(
    "columns",
    [
        {"time": FRAMES},
        {"time": 0},
        {"time": ""},
        {"inference_time": 1 + noise(0, 0.1)},
        {"date": "2024-03-01"},
    ],
)
def test_other_columns_are_no_timestamps(tmp_path, columns):
    [recording], _ = read(table(tmp_path, FRAMES, **columns))
    assert (len(recording.positions), recording.fps, recording.times) == (1800, None, None)


@pytest.mark.parametrize("written", [clock("%H:%M:%S"), lambda seconds: np.floor(seconds + 1.7e9)])
def test_a_clock_of_whole_seconds_gives_the_rate(tmp_path, written):
    [recording], notes = read(table(tmp_path, FRAMES, time=written(FRAMES / 30)))
    assert recording.fps == 30 and "coarser" in notes
    np.testing.assert_allclose(np.diff(recording.times), 1 / 30, atol=1e-6)


def test_a_file_that_numbers_its_frames_keeps_them(tmp_path):
    [by_camera], _ = read(table(tmp_path, frame=np.arange(1550), time=BLOCK / 30))
    np.testing.assert_allclose(by_camera.times, BLOCK / 30)
    [by_tracker], _ = read(table(tmp_path, frame=BLOCK, time=BLOCK / 30))
    np.testing.assert_allclose(by_tracker.times, FRAMES / 30)
    assert by_camera.fps == by_tracker.fps == 30


@pytest.mark.parametrize("numbered", [False, True])
def test_stacked_animals_share_their_times(tmp_path, numbered):
    frames = np.r_[FRAMES, FRAMES[150:]]
    columns = {"track": ["a"] * 1800 + ["b"] * 1650, "time": 7 + frames / 30}
    recordings, _ = read(table(tmp_path, frames, **columns, **({"frame": frames} if numbered else {})))
    for recording in recordings:
        np.testing.assert_allclose(recording.times, 7 + FRAMES / 30)
    assert np.isfinite(recordings[1].positions[:, 0, 0]).argmax() == 150


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.where(FRAMES == 90, 1, FRAMES / 30), "goes back from 2.96.* to 1 s at line 92"),
        (np.where(FRAMES == 91, 3, FRAMES / 30), "repeats 3 s at line 93"),
        (np.where(FRAMES == 90, np.nan, FRAMES / 30), "line 92 has no time"),
        (FRAMES[::-1] / 30, "goes back"),
        (FRAMES / 30 + 1e9 * (FRAMES > 90), "jumps by 1e.09 s at line 93"),
        (FRAMES * 2, "unit is not clear"),
        (FRAMES / 30 / 86400, "unit is not clear"),
    ],
)
def test_bad_stamps_are_named(tmp_path, times, message):
    with pytest.raises(FileError, match=rf"m\.csv: .*{message}"):
        read(table(tmp_path, FRAMES, time=times))


def test_arrays_may_have_timestamps(tmp_path):
    np.savez(tmp_path / "a.npz", positions=np.ones((1550, 4, 2)), timestamps=3 + BLOCK / 30)
    [recording], _ = read(tmp_path / "a.npz")
    assert (len(recording.positions), recording.fps, recording.times[0]) == (1800, 30, 3)


def nwb(path, animals, module="behavior"):
    """`animals` gives each one's points, and those their timestamps or their (start, rate, count)."""
    with h5py.File(path, "w") as file:
        file.attrs["nwb_version"] = "2.7.0"
        for animal, points in animals.items():
            group = file.create_group(f"processing/{module}/{animal}")
            group.attrs["neurodata_type"] = "PoseEstimation"
            for point, times in points.items():
                series = group.create_group(point)
                series.attrs["neurodata_type"] = "PoseEstimationSeries"
                if isinstance(times, tuple):
                    start, rate, count = times
                    series.create_dataset("starting_time", data=float(start)).attrs["rate"] = rate
                    times = start + np.arange(count) / rate
                else:
                    series["timestamps"] = times
                series["data"] = np.c_[times, np.ones(len(times))]
    return path


@pytest.mark.parametrize("module", ["behavior", "SLEAP_VIDEO_000_cage"])
@pytest.mark.parametrize(("rate", "fps"), [(1, None), (30, 30)])
def test_nwb_series_share_one_axis(tmp_path, module, rate, fps):
    animals = {
        "female": {"neck": (0, rate, 500), "nose": np.delete(np.arange(500), [100, 101, 102]) / rate},
        "male": {"neck": (150 / rate, rate, 450), "nose": (150 / rate, rate, 450)},
    }
    female, male = read_poses(nwb(tmp_path / "a.nwb", animals, module))
    expected = np.tile(np.arange(600)[:, None, None] / rate, (1, 2, 2))
    expected[500:, 0] = expected[100:103, 0, 1] = expected[:150, 1] = np.nan
    np.testing.assert_allclose(female.positions[..., 0], expected[:, 0])
    np.testing.assert_allclose(male.positions[..., 0], expected[:, 1])
    assert female.fps == male.fps == fps


@pytest.mark.parametrize("rate", [1, 30])
def test_a_lone_animal_that_enters_late_keeps_sleaps_frames(tmp_path, rate):
    path = nwb(tmp_path / "a.nwb", {"track": {"nose": (150 / rate, rate, 450)}}, "SLEAP_VIDEO_000_cage")
    [recording] = read_poses(path)
    assert (len(recording.positions), np.isfinite(recording.positions[:, 0, 0]).argmax()) == (600, 150)


@pytest.mark.parametrize(("step", "fps"), [(2.5, 0.4), (0.0005, 2000), (40, 25)])
def test_nwb_times_are_seconds_unless_only_milliseconds_suit_a_camera(tmp_path, step, fps):
    [recording], _ = read(nwb(tmp_path / "a.nwb", {"one": {"a": np.arange(100) * step}}))
    assert recording.fps == fps


def test_nwb_cameras_keep_their_own_clocks(tmp_path):
    side, top = read_poses(
        nwb(tmp_path / "a.nwb", {"side": {"a": (100, 60, 600)}, "top": {"a": (101, 30, 300)}})
    )
    assert (side.fps, side.times[0], len(side.times)) == (60, 100, 600)
    assert (top.fps, top.times[0], len(top.times)) == (30, 101, 300)


def test_nwb_points_between_each_others_frames_are_refused(tmp_path):
    with pytest.raises(FileError, match="sampled at different times"):
        read_poses(nwb(tmp_path / "a.nwb", {"one": {"a": (0, 30, 300), "b": (0.01, 30, 300)}}))


def test_files_that_sleap_wrote(shared_data):
    female, male = read_poses(shared_data / "cases/late_partner.nwb")
    assert female.positions.shape == male.positions.shape
    assert np.isfinite(male.positions[:, 0, 0]).argmax() == 150
    [one] = read_poses(shared_data / "cases/hidden_node.nwb")
    assert len(one.positions) == 600
    assert np.argwhere(np.isnan(one.positions[..., 0])).tolist() == [
        [frame, one.keypoints.index("nose")] for frame in (100, 101, 102)
    ]


def test_labels_last_until_the_next_row_unless_a_gap_is_long(tmp_path):
    frames = np.setdiff1d(BLOCK, [30, 31, 1200])
    pd.DataFrame({"time_ms": frames * 40, "state": frames // 100}).to_csv(tmp_path / "a.csv", index=False)
    found = read_syllables(tmp_path / "a.csv")["a"]
    assert found.fps == 25
    assert np.flatnonzero(found.labels.isna()).tolist() == [698]
    assert found.pace[~found.labels.isna()].sum() == 1550


def two_points(frames):
    columns = pd.MultiIndex.from_product(
        [["net"], ["nose", "tail"], ["x", "y"]], names=["scorer", "bodyparts", "coords"]
    )
    return pd.DataFrame(1.0 + frames[:, None] + np.arange(4), columns=columns)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["added column", "fixed", "table"])
def test_times_that_pandas_put_in_a_deeplabcut_table(tmp_path, form):
    table = two_points(BLOCK)
    times = 100 + BLOCK / 30
    if form == "added column":
        table["time", "", ""] = times
        table.to_csv(tmp_path / "a.csv")
    else:
        table.set_axis(pd.to_timedelta(times, unit="s")).to_hdf(tmp_path / "a.h5", key="df", format=form)
    timeline = Timeline.of(read_poses(tmp_path)[0].times)
    assert (timeline.fps, timeline.start, timeline.length) == (30, 100, 1800)


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
@pytest.mark.parametrize("stride", [2, 2.5, 3])
def test_a_thinned_table_keeps_its_gaps(tmp_path, stride):
    kept = np.delete(FRAMES, np.s_[700:710])
    two_points(kept).set_axis((stride * kept).astype(int)).to_csv(tmp_path / "a.csv")
    x = read_poses(tmp_path)[0].positions[:, 0, 0]
    assert np.isfinite(x[:700]).all() and np.isfinite(x[-1090:]).all()
    assert np.isnan(x).sum() == 10


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
def test_animals_that_were_stamped_a_moment_apart_share_their_frames(tmp_path):
    first = pd.DataFrame({"time": FRAMES / 30, "track": "a", "x": 1.0 + FRAMES, "y": 2.0})
    pd.concat([first, first.assign(time=first["time"] + 0.002, track="b")]).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert [(each.fps, len(each.positions)) for each in read_poses(tmp_path)] == [(30, 1800)] * 2
