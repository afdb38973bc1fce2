"""The whole pipeline, against simulated mice whose syllables are known."""

import dataclasses

import numpy as np
import pytest

from conjugax import simulate
from conjugax.behavior import Segmenter, agreement, segment
from conjugax.errors import ConjugaxError, ConjugaxWarning, DataError, FileError
from conjugax.fitting import load
from conjugax.io import Recording

OPTIONS = {"fps": 30, "states": 12}


def recordings_of(mice):
    return [Recording(mouse.name, mouse.keypoints, mouse.positions, mouse.confidence) for mouse in mice]


def cohort(fps=30, seed=0):
    return simulate.mice(per_group=2, seconds=60, fps=fps, seed=seed)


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


@pytest.mark.parametrize("fps", [20, 120])
def test_the_frame_rate_does_not_change_the_duration(fps):
    other = segment(recordings_of(cohort(fps)), fps=fps, states=12)
    assert other.bouts()["duration"].median() == pytest.approx(0.4, abs=0.051)
    assert recovery(other, cohort(fps))["accuracy"] > 0.8


def test_a_longer_duration_is_reached(recordings):
    with pytest.warns(ConjugaxWarning, match="only 240 s"):
        longer = segment(recordings, median_duration=0.9, **OPTIONS)
    assert longer.bouts()["duration"].median() == pytest.approx(0.9, rel=0.12)


def test_says_when_the_duration_cannot_be_reached(recordings):
    # Rest and travel alternate every six seconds, and nothing else happens.
    travel = np.cumsum(np.arange(1800) // 180 % 2)[:, None, None] * [3.0, 0]
    plain = moved(recordings, lambda positions: recordings[0].positions[:1] + travel)
    with pytest.warns(ConjugaxWarning, match=r"Could not reach --median-duration 0.4.*more --states"):
        result = segment([dataclasses.replace(each, confidence=None) for each in plain], fps=30, states=2)
    assert any("Could not reach" in note for note in result.notes)


def test_a_saved_run_reproduces_its_labels_one_recording_at_a_time(recordings, result, tmp_path):
    result.segmenter.save(tmp_path / "model.cjx")
    restored = Segmenter.load(tmp_path / "model.cjx")
    for recording in recordings:
        labels = restored.apply(recording).syllables[recording.name]
        np.testing.assert_array_equal(labels, result.syllables[recording.name])


def test_apply_follows_other_units_orders_and_rates(result):
    fast = recordings_of(cohort(fps=60))[0]
    other = Recording("new", fast.keypoints[::-1], fast.positions[:, ::-1] / 1e3, fast.confidence[:, ::-1], fps=60)
    labels = result.segmenter.apply(other).syllables["new"]
    assert np.mean(labels[::2] == result.syllables[fast.name]) > 0.85


def test_apply_warns_of_recordings_unlike_the_runs(recordings, result):
    muddled = moved(recordings[:1], lambda positions: positions[:, [4, 0, 6, 1, 5, 2, 3]])
    with pytest.warns(ConjugaxWarning, match="far from the run's usual"):
        result.segmenter.apply(muddled)


def test_apply_refuses_what_it_cannot_label(recordings, result):
    one = recordings[0]
    with pytest.raises(DataError, match="10 frames per second, too few"):
        result.segmenter.apply(one, fps=10)
    with pytest.raises(DataError, match="uses the keypoints nose"):
        result.segmenter.apply(Recording("new", one.keypoints[1:], one.positions[:, 1:]))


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
    newer = fitted.sections["preparation"]._replace(version=2)
    fitted.with_section("preparation", newer).save(tmp_path / "newer.cjx")
    result.segmenter.fitted.save(tmp_path / "plain.cjx")
    with pytest.raises(FileError, match="newer conjugax"):
        Segmenter.load(tmp_path / "newer.cjx")
    with pytest.raises(FileError, match="not one of syllables"):
        Segmenter.load(tmp_path / "plain.cjx")


@pytest.mark.parametrize(("kept", "accuracy"), [([3], 0.4), ([0, 6], 0.7)], ids=["one keypoint", "two"])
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
        ({"fps": None}, "control_1 does not state its frame rate.*--fps"),
        ({"fps": float("nan")}, "--fps must be a positive"),
        ({"median_duration": -1}, "--median-duration must be a positive"),
        ({"median_duration": 0.03}, "fewer than two frames"),
        ({"median_duration": 400}, "too short to find bouts of 400 s"),
        ({"kind": "magic"}, "kinematic, arhmm"),
        ({"states": 1}, "at least 2"),
        ({"seed": -1}, "--seed"),
        ({"min_confidence": 2}, "no keypoint is tracked with confidence"),
        ({"kind": "arhmm", "ignore": "nose,left_ear,right_ear,neck,left_hip,right_hip"}, "one keypoint has none"),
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
