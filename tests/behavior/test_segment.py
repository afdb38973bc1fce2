"""The whole pipeline, against simulated mice whose syllables are known.

Most cohorts last 1,800 of the model's steps, so that the tests share compiled programs.
"""

import dataclasses
import re

import numpy as np
import pytest
from sklearn import metrics

from conjugax import simulate
from conjugax.behavior import Segmenter, agreement, segment
from conjugax.behavior.storage import VERSION
from conjugax.errors import ConjugaxError, ConjugaxWarning, DataError, FileError
from conjugax.fitting import load
from conjugax.io import Recording
from tests.manual import pages

OPTIONS = {"fps": 30, "num_states": 12, "check": False}


def recordings_of(mice):
    return [Recording(mouse.name, mouse.keypoints, mouse.positions, mouse.confidence) for mouse in mice]


def cohort(fps=30, seconds=60):
    return simulate.mice(per_group=2, seconds=seconds, fps=fps)


def moved(recordings, change):
    return [dataclasses.replace(each, positions=change(each.positions)) for each in recordings]


def joined(result):
    return np.concatenate(list(result.syllables.values()))


def recovery(result, mice):
    return agreement(list(result.syllables.values()), [mouse.syllables for mouse in mice])


@pytest.fixture(scope="module")
def recordings():
    return recordings_of(cohort())


@pytest.fixture(scope="module")
def result(recordings):
    return segment(recordings, **OPTIONS)


def test_recovers_the_true_syllables_at_the_target_duration(result):
    scores = recovery(result, cohort())
    assert scores["accuracy"] > 0.8
    assert scores["nmi"] > 0.65
    assert result.bouts()["duration"].median() == pytest.approx(0.4, abs=0.04)


def test_syllables_are_numbered_by_usage(result):
    counts = np.bincount(joined(result), minlength=12)
    assert (np.diff(counts) <= 0).all()
    np.testing.assert_allclose(result.usage(), counts / counts.sum())


def test_the_same_seed_gives_the_same_syllables(recordings, result):
    np.testing.assert_array_equal(joined(segment(recordings, **OPTIONS)), joined(result))


def test_units_origin_and_the_cameras_angle_do_not_matter(recordings, result):
    metres = moved(recordings, lambda pixels: pixels @ np.array([[0.6, 0.8], [-0.8, 0.6]]) / 1234 + 7)
    np.testing.assert_array_equal(joined(segment(metres, **OPTIONS)), joined(result))


def test_rounding_the_coordinates_barely_matters(recordings, result):
    rounded = segment(moved(recordings, lambda pixels: (pixels / 1234).round(6)), **OPTIONS)
    assert metrics.adjusted_rand_score(joined(rounded), joined(result)) > 0.95


def test_the_manuals_example():
    names = vars(pages.python("docs/reference/syllables.md"))
    assert names["scores"]["accuracy"] > 0.8
    np.testing.assert_array_equal(names["again"].syllables["control_1"], names["found"][0])


def test_fixed_landmarks_change_nothing(recordings, result):
    corners = np.broadcast_to([[0, 0], [0, 900], [900, 0], [900, 900]], (1800, 4, 2))
    marked = [
        Recording(
            each.name,
            ("a", "b", "c", "d", *each.keypoints),
            np.hstack([corners + np.random.default_rng(0).normal(0, 1, corners.shape), each.positions]),
            np.hstack([np.ones((1800, 4)), each.confidence]),
        )
        for each in recordings
    ]
    np.testing.assert_array_equal(joined(segment(marked, **OPTIONS)), joined(result))


@pytest.mark.parametrize(("fps", "seconds"), [(20, 90), (120, 60)])
def test_the_frame_rate_does_not_change_the_duration(fps, seconds):
    mice = cohort(fps, seconds)
    other = segment(recordings_of(mice), **OPTIONS | {"fps": fps})
    assert other.bouts()["duration"].median() == pytest.approx(0.4, abs=0.051)
    assert recovery(other, mice)["accuracy"] > 0.8


@pytest.mark.parametrize(("duration", "fps", "seconds"), [(0.15, 60, 30), (0.9, 30, 180)])
@pytest.mark.slow
def test_other_durations_are_reached(duration, fps, seconds):
    recordings = recordings_of(cohort(fps, seconds))
    other = segment(recordings, median_duration=duration, **OPTIONS | {"fps": fps})
    assert other.bouts()["duration"].median() == pytest.approx(duration, rel=0.12)


def test_says_when_the_duration_cannot_be_reached(recordings):
    # Rest and travel alternate every six seconds, and nothing else happens.
    travel = np.cumsum(np.arange(1800) // 180 % 2)[:, None, None] * [3.0, 0]
    plain = Recording("plain", recordings[0].keypoints, recordings[0].positions[:1] + travel)
    with pytest.warns(ConjugaxWarning) as caught:
        result = segment(plain, fps=30, num_states=2, check=False)
    assert result.notes == [str(each.message) for each in caught]
    assert "only 60 s" in result.notes[0]
    assert re.match(r"Could not reach median_duration 0.4: .* is [56].* a higher num_states", result.notes[1])


def test_a_saved_run_reproduces_its_labels_one_recording_at_a_time(recordings, result, tmp_path):
    result.segmenter.save(tmp_path / "model.cjx")
    restored = Segmenter.load(tmp_path / "model.cjx")
    for recording in recordings:
        labels = restored.apply(recording).syllables[recording.name]
        np.testing.assert_array_equal(labels, result.syllables[recording.name])


def test_apply_follows_other_units_orders_and_rates(result):
    fast = recordings_of(cohort(fps=60))[0]
    other = Recording(
        "new", fast.keypoints[::-1], fast.positions[:, ::-1] / 1e3, fast.confidence[:, ::-1], fps=60
    )
    labels = result.segmenter.apply(other).syllables["new"]
    assert np.mean(labels[::2] == result.syllables[fast.name]) > 0.85


def test_apply_warns_of_recordings_unlike_the_runs(recordings, result):
    muddled = moved(recordings[:1], lambda positions: positions[:, [4, 0, 6, 1, 5, 2, 3]])
    with pytest.warns(ConjugaxWarning) as caught:
        result.segmenter.apply(muddled)
    assert any("skeleton in control_1 is unlike the run's" in str(each.message) for each in caught)


def test_apply_refuses_what_it_cannot_label(recordings, result):
    one = recordings[0]
    with pytest.raises(DataError, match="10 frames per second, too few"):
        result.segmenter.apply(one, fps=10)
    with pytest.raises(DataError, match="uses the keypoints nose"):
        result.segmenter.apply(Recording("new", one.keypoints[1:3], one.positions[:, 1:3]))


def test_frames_and_tracks_with_no_animal_have_no_syllable(recordings, result):
    gappy = dataclasses.replace(recordings[0], positions=recordings[0].positions.copy())
    gappy.positions[500:600] = gappy.positions[601:700] = np.nan  # One frame alone shows no movement.
    empty = [Recording(f"empty_{size}", gappy.keypoints, np.full((size, 7, 2), np.nan)) for size in (0, 50)]
    with pytest.warns(ConjugaxWarning, match="No animal is tracked in empty_0, empty_50"):
        labelled = result.segmenter.apply([gappy, *empty])
    assert np.flatnonzero(labelled.frames(gappy.name)["syllable"].isna()).tolist() == list(range(500, 700))
    assert labelled.syllables["empty_50"].tolist() == [-1] * 50
    assert labelled.frames("empty_0").empty


def test_a_file_from_a_newer_version_is_refused(result, tmp_path):
    result.segmenter.save(tmp_path / "model.cjx")
    fitted = load(tmp_path / "model.cjx")
    newer = fitted.sections["preparation"]._replace(version=VERSION + 1)
    fitted.with_section("preparation", newer).save(tmp_path / "newer.cjx")
    result.segmenter.fitted.save(tmp_path / "plain.cjx")
    with pytest.raises(FileError, match="newer conjugax"):
        Segmenter.load(tmp_path / "newer.cjx")
    with pytest.raises(FileError, match="not one of syllables"):
        Segmenter.load(tmp_path / "plain.cjx")


@pytest.mark.parametrize(("kept", "accuracy"), [([3], 0.4), ([0, 6], 0.7)], ids=["one keypoint", "two"])
@pytest.mark.slow
def test_the_smallest_skeletons(recordings, kept, accuracy):
    ignore = [name for number, name in enumerate(recordings[0].keypoints) if number not in kept]
    assert recovery(segment(recordings, ignore=ignore, **OPTIONS), cohort())["accuracy"] > accuracy


def test_the_autoregression_finds_the_syllables_that_differ_in_pose(recordings):
    result = segment(recordings, kind="arhmm", **OPTIONS)
    assert recovery(result, cohort())["accuracy"] > 0.6
    assert result.bouts()["duration"].median() == pytest.approx(0.4, abs=0.06)
    np.testing.assert_array_equal(joined(result.segmenter.apply(recordings)), joined(result))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fps": None}, "control_1 does not state its frame rate.*fps"),
        ({"fps": float("nan")}, "fps must be a positive"),
        ({"median_duration": -1}, "median_duration must be a positive"),
        ({"median_duration": 0.03}, "fewer than two frames"),
        ({"median_duration": 300}, "too short to find bouts of 300 s.*in seconds"),
        ({"median_duration": 400}, "a bout of 400 s has over 10,000 frames"),
        ({"kind": "magic"}, "kinematic, arhmm"),
        ({"social": True}, "control_1 is never tracked beside another"),
        ({"social": True, "kind": "arhmm"}, "one animal's pose alone"),
        ({"label_shift": 0.4}, "goes with labels"),
        ({"labels": {"nobody": [0]}}, "labels for 'nobody'"),
        ({"num_states": 1}, "num_states must be a whole number from 2"),
        ({"seed": -1}, "seed must be a whole number of at least 0"),
        ({"min_confidence": 2}, "no keypoint is tracked with confidence"),
        (
            {"kind": "arhmm", "ignore": "nose,left_ear,right_ear,neck,left_hip,right_hip"},
            "one keypoint has none",
        ),
    ],
)
def test_bad_settings_are_named(recordings, options, message):
    with pytest.raises(ConjugaxError, match=message):
        segment(recordings, **OPTIONS | options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda points: points[:0], "no keypoint is tracked"),
        (lambda points: points[:10], "too short"),
        (lambda points: points[:, :3], "positions must be"),
        (lambda points: np.zeros_like(points), "no body to measure"),
        (lambda points: np.repeat(points[:1], 500, 0), "never changes"),
    ],
)
def test_useless_recordings_are_named(recordings, change, message):
    with pytest.raises(DataError, match=message):
        segment(Recording("bad", recordings[0].keypoints, change(recordings[0].positions)), **OPTIONS)
